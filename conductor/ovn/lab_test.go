package ovn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/test/services"
)

const patience = time.Minute

// central is a private OVN: both databases and ovn-northd, with no chassis that runs.
type central struct {
	t                  *testing.T
	dir                string
	northbound, northd *process.Child
	// cluster, if set, lists the servers of the northbound database.
	cluster []string
}

func startCentral(t *testing.T) *central {
	services.Need(t, "OVN")
	t.Parallel()
	c := &central{t: t, dir: services.TempDir(t)}
	c.northbound = c.startDatabase("nb")
	c.startDatabase("sb")
	c.startNorthd()
	return c
}

func (c *central) path(name string) string { return filepath.Join(c.dir, name) }

func (c *central) remote(database string) string {
	if database == "nb" && c.cluster != nil {
		return strings.Join(c.cluster, ",")
	}
	return "unix:" + c.path(database+".sock")
}

func (c *central) command(program string, args ...string) *exec.Cmd {
	path, err := process.Find(program)
	require.NoError(c.t, err, "`make test` installs what the tests need")
	cmd := exec.Command(path, append([]string{"-vsyslog:off"}, args...)...)
	cmd.Env = []string{"OVS_RUNDIR=" + c.dir, "OVN_RUNDIR=" + c.dir}
	return cmd
}

func (c *central) run(program string, args ...string) string {
	c.t.Helper()
	out, err := process.Output(c.command(program, args...))
	require.NoError(c.t, err)
	return strings.TrimSpace(out)
}

func (c *central) daemon(program string, args ...string) *process.Child {
	child, err := process.Start(c.command(program, append(args, "--unixctl=none")...))
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = child.Stop(0) })
	return child
}

func (c *central) startDatabase(name string, options ...string) *process.Child {
	file := c.path(name + ".db")
	if _, err := os.Stat(file); err != nil {
		c.run("ovsdb-tool", "create", file, "/usr/share/ovn/ovn-"+name+".ovsschema")
	}
	child := c.daemon("ovsdb-server", append(options, file, "--remote=p"+c.remote(name))...)
	c.eventually("the database to answer", func() bool {
		_, err := process.Output(c.command("ovsdb-client", "list-dbs", c.remote(name)))
		return err == nil
	})
	return child
}

func (c *central) startNorthd() {
	c.northd = c.daemon("ovn-northd", "--ovnnb-db="+c.remote("nb"), "--ovnsb-db="+c.remote("sb"),
		"--log-file="+c.path("northd.log"))
	c.nbctl("--wait=sb", "sync")
}

func (c *central) eventually(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

func (c *central) nbctl(args ...string) string {
	c.t.Helper()
	return c.run("ovn-nbctl", append([]string{"--timeout=60", "--db=" + c.remote("nb")}, args...)...)
}

func (c *central) sbctl(args ...string) string {
	c.t.Helper()
	return c.run("ovn-sbctl", append([]string{"--timeout=60", "--db=" + c.remote("sb")}, args...)...)
}

// names lists the rows of a table by their names.
func (c *central) names(table string) []string {
	return strings.Fields(c.nbctl("--bare", "--columns=name", "list", table))
}

// writes counts the transactions in the northbound database's own file, except those of OVN's programs.
func (c *central) writes() (count int) {
	log, err := os.ReadFile(c.path("nb.db"))
	require.NoError(c.t, err)
	for line := range strings.Lines(string(log)) {
		if strings.Contains(line, `"_date":`) && !strings.Contains(line, `"_comment":"`) {
			count++
		}
	}
	return count
}

var delivery = regexp.MustCompile(`output\("([^"]+)"\)`)

// trace returns what OVN does with a packet. It fails if any of OVN's flows does not parse.
func (c *central) trace(state, packet string) string {
	c.t.Helper()
	args := []string{"--db=" + c.remote("sb"), "--minimal", "--no-friendly-names", "-vconsole:warn"}
	for range 6 {
		args = append(args, "--ct="+state)
	}
	cmd := c.command("ovn-trace", append(args, packet)...)
	var out, warnings strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &warnings
	require.NoError(c.t, cmd.Run(), "%s", &warnings)
	require.Empty(c.t, warnings.String(), packet)
	require.NotContains(c.t, out.String(), "error", packet)
	return out.String()
}

// receivers lists the ports that get the first packet of a connection.
func (c *central) receivers(packet string) (ports []string) {
	c.t.Helper()
	for _, match := range delivery.FindAllStringSubmatch(c.trace("new", packet), -1) {
		ports = append(ports, match[1])
	}
	return ports
}

func (c *central) requireQuietNorthd() {
	log, err := os.ReadFile(c.path("northd.log"))
	require.NoError(c.t, err)
	for line := range strings.Lines(string(log)) {
		if !strings.Contains(line, "|timeval|") {
			assert.NotRegexp(c.t, `\|(WARN|ERR)\|`, line)
		}
	}
}

// lab is a Ferry's database, which the tests write as the catalog does, and its conductors.
type lab struct {
	*central
	db        *db.DB
	cfg       config.Network
	transport rpc.Transport
	// service is the conductor that was started last.
	service *Service
	ports   int
}

func newLab(c *central, connection string) *lab {
	if connection == "" {
		connection = "sqlite://" + filepath.Join(c.t.TempDir(), "db")
	}
	database, err := db.Open(c.t.Context(), connection)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = database.Close() })
	_, err = schema.Migrate(c.t.Context(), database)
	require.NoError(c.t, err)
	return &lab{central: c, db: database, transport: rpc.InProcess(), cfg: config.Network{
		NorthboundConnection: c.remote("nb"), RepairInterval: config.Duration{Duration: time.Hour},
	}}
}

func (l *lab) newService() *Service {
	log := slog.New(slog.NewTextHandler(l.t.Output(), nil))
	node, err := rpc.NewNode(l.t.Context(), l.transport, patience, log)
	require.NoError(l.t, err)
	l.t.Cleanup(node.Close)
	return New(l.cfg, l.db, node, log)
}

func (l *lab) startConductor() (stop func()) {
	s := l.newService()
	rpc.HandleAction(s.node, wire.NetworksChanged, s.HandleChanged)
	rpc.HandleAction(s.node, wire.AwaitPorts, s.HandleAwait)
	require.NoError(l.t, s.node.Serve(l.t.Context(), wire.ConductorQueue))
	ctx, cancel := context.WithCancel(l.t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
		s.node.Close()
	}
	l.t.Cleanup(stop)
	l.service = s
	return stop
}

// await returns once OVN has all the changes. A busy machine may need more than one try.
func (l *lab) await() {
	l.t.Helper()
	l.eventually("OVN to have the changes", func() bool {
		err := l.service.Await(l.t.Context(), "any")
		if err != nil {
			l.t.Log(err)
		}
		return err == nil
	})
}

// change writes rows, and touches one thing.
func (l *lab) change(kind networkdb.Kind, id string, write func(tx *gorm.DB) error) {
	l.t.Helper()
	require.NoError(l.t, l.db.Tx(l.t.Context(), func(tx *gorm.DB) error {
		if err := write(tx); err != nil || id == "" {
			return err
		}
		return networkdb.Touch(tx, kind, id)
	}))
}

func (l *lab) save(kind networkdb.Kind, id string, row any) {
	l.t.Helper()
	l.change(kind, id, func(tx *gorm.DB) error { return tx.Save(row).Error })
}

func (l *lab) remove(kind networkdb.Kind, id string, row any) {
	l.t.Helper()
	l.change(kind, id, func(tx *gorm.DB) error { return tx.Delete(row).Error })
}

func resource() networkdb.Resource {
	return networkdb.Resource{ID: uuid.NewString(), Name: `" || 1 || "`}
}

var ip, prefix = netip.MustParseAddr, netip.MustParsePrefix

// host records a host that has the traits.
func (l *lab) host(name string, offers ...hosttrait.Trait) {
	l.change("", "", func(tx *gorm.DB) error {
		host := hostdb.Host{UUID: uuid.NewString(), Name: name, ReportedAt: db.Now()}
		host.Facts.Offers = hosttrait.Set(offers)
		return errors.Join(tx.Where("name = ?", name).Delete(&hostdb.Host{}).Error, tx.Create(&host).Error,
			hostdb.NoteChange(tx, name))
	})
}

// chassis records a host whose chassis OVN knows, as "chassis-" and its name.
func (l *lab) chassis(name string, offers ...hosttrait.Trait) {
	l.ports++
	l.sbctl("--may-exist", "chassis-add", "chassis-"+name, "geneve", fmt.Sprint("198.51.100.", l.ports))
	l.host(name, append(offers, hosttrait.Chassis.Of("chassis-"+name))...)
}

// network makes a network with a subnet for each range, whose first address is its gateway.
func (l *lab) network(provider string, ranges ...string) (n *networkdb.Network, subnets []*networkdb.Subnet) {
	n = &networkdb.Network{Resource: resource(), Type: networkdb.Geneve, MTU: 1442}
	if provider != "" {
		n.Type, n.PhysicalNetwork, n.MTU = networkdb.Flat, provider, 1500
	}
	l.save(networkdb.KindNetwork, n.ID, n)
	for _, text := range ranges {
		cidr := prefix(text)
		subnet := &networkdb.Subnet{
			Resource: resource(), NetworkID: n.ID, CIDR: cidr, Gateway: cidr.Addr().Next(), DHCP: true,
		}
		l.save(networkdb.KindNetwork, n.ID, subnet)
		subnets = append(subnets, subnet)
	}
	return n, subnets
}

func (l *lab) group(rules ...networkdb.SecurityGroupRule) *networkdb.SecurityGroup {
	group := &networkdb.SecurityGroup{Resource: resource()}
	l.save(networkdb.KindGroup, group.ID, group)
	for _, rule := range rules {
		l.rule(group, rule)
	}
	return group
}

func (l *lab) rule(group *networkdb.SecurityGroup, rule networkdb.SecurityGroupRule) *networkdb.SecurityGroupRule {
	rule.Resource, rule.GroupID, rule.Protocol = resource(), group.ID, "tcp || 1"
	l.save(networkdb.KindGroup, group.ID, &rule)
	return &rule
}

func anyOut(version int) networkdb.SecurityGroupRule {
	return networkdb.SecurityGroupRule{Direction: networkdb.Egress, IPVersion: version}
}

func tcpIn(version, port int) networkdb.SecurityGroupRule {
	return networkdb.SecurityGroupRule{
		Direction: networkdb.Ingress, IPVersion: version, ProtocolNumber: new(6), PortMin: &port, PortMax: &port,
	}
}

// newPort returns a port on host1 that is not saved yet. It has port security if it has a group.
func (l *lab) newPort(n *networkdb.Network, group *networkdb.SecurityGroup, ips ...string) *networkdb.Port {
	l.ports++
	p := &networkdb.Port{
		Resource: resource(), NetworkID: n.ID, MAC: fmt.Sprintf("fa:16:3e:00:%02x:%02x", l.ports/256, l.ports%256),
		Host: "host1", PortSecurity: group != nil,
	}
	if group != nil {
		p.Groups = []string{group.ID}
	}
	for _, text := range ips {
		p.IPs = append(p.IPs, ip(text))
	}
	return p
}

func (l *lab) port(n *networkdb.Network, group *networkdb.SecurityGroup, ips ...string) *networkdb.Port {
	return l.savePort(l.newPort(n, group, ips...))
}

func deletePort(tx *gorm.DB, p *networkdb.Port) error {
	return errors.Join(tx.Delete(p).Error, tx.Where("mac = ?", p.MAC).Delete(&serverdb.Address{}).Error,
		tx.Where("port_id = ?", p.ID).Delete(&networkdb.PortGroup{}).Error)
}

func writePort(tx *gorm.DB, p *networkdb.Port) error {
	err := errors.Join(deletePort(tx, p), tx.Create(p).Error)
	for _, address := range p.IPs {
		row := serverdb.Address{NetworkID: p.NetworkID, Number: networkdb.Number(address), MAC: p.MAC}
		err = errors.Join(err, tx.Create(&row).Error)
	}
	for _, group := range p.Groups {
		err = errors.Join(err, tx.Create(&networkdb.PortGroup{PortID: p.ID, GroupID: group}).Error)
	}
	return err
}

func (l *lab) savePort(p *networkdb.Port) *networkdb.Port {
	l.t.Helper()
	l.change(networkdb.KindPort, p.ID, func(tx *gorm.DB) error { return writePort(tx, p) })
	return p
}

func (l *lab) removePort(p *networkdb.Port) {
	l.change(networkdb.KindPort, p.ID, func(tx *gorm.DB) error { return deletePort(tx, p) })
}

func (l *lab) routerPort(r *networkdb.Router, owner string, n *networkdb.Network, ips ...string) *networkdb.Port {
	p := l.newPort(n, nil, ips...)
	p.Host, p.DeviceID, p.DeviceOwner = "", r.ID, owner
	if owner == networkdb.OwnerRouterGateway {
		r.GatewayPortID = p.ID
	}
	l.save(networkdb.KindRouter, r.ID, r)
	return l.savePort(p)
}

func (l *lab) status(p *networkdb.Port) status {
	row, err := db.One[networkdb.Port](l.db.Read(l.t.Context()).Where("id = ?", p.ID), db.ErrNoRow)
	require.NoError(l.t, err)
	return status{row.Up, row.Problem}
}

func (l *lab) awaitStatus(p *networkdb.Port, want status) {
	l.t.Helper()
	l.eventually(fmt.Sprintf("the status %+v", want), func() bool { return l.status(p) == want })
}

// examine is one look of the doctor's, with each finding as its kind and its detail.
func (l *lab) examine() (texts []string) {
	found, err := l.newService().examine(l.t.Context())
	require.NoError(l.t, err)
	for _, finding := range found.summary() {
		texts = append(texts, finding.Kind+": "+finding.Detail)
	}
	return texts
}

// packet describes an IP packet from a port to a MAC.
func packet(from *networkdb.Port, mac string, source, destination netip.Addr, rest string) string {
	version := 6
	if source.Is4() {
		version = 4
	}
	return fmt.Sprintf("inport == %q && eth.src == %s && eth.dst == %s && ip%d.src == %s && ip%[4]d.dst == %[6]s && "+
		"ip.ttl == 64 && %s", from.ID, from.MAC, mac, version, source, destination, rest)
}

// connects reports whether one port's TCP reaches another on the same network, by their first addresses.
func (l *lab) connects(from, to *networkdb.Port, port int) bool {
	l.t.Helper()
	return slices.Contains(l.receivers(packet(from, to.MAC, from.IPs[0], to.IPs[0], fmt.Sprint("tcp.dst == ", port))),
		to.ID)
}
