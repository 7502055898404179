package ovn

import (
	"crypto/ed25519"
	cryptorand "crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

// team is a little of everything.
type team struct {
	network        *networkdb.Network
	group          *networkdb.SecurityGroup
	router         *networkdb.Router
	client, server *networkdb.Port
}

func (l *lab) team() (tm team) {
	l.chassis("host1", hosttrait.Provider.Of("outside"))
	public, _ := l.network("outside", "203.0.113.0/24")
	tm.network, _ = l.network("", "10.0.0.0/24", "fd00::/64")
	tm.group, tm.router = l.group(anyOut(4), tcpIn(4, 22)), &networkdb.Router{Resource: resource(), SNAT: true}
	tm.client, tm.server = l.port(tm.network, tm.group, "10.0.0.5"), l.port(tm.network, tm.group, "10.0.0.6", "fd00::6")
	l.routerPort(tm.router, networkdb.OwnerRouterInterface, tm.network, "10.0.0.1")
	l.routerPort(tm.router, networkdb.OwnerRouterGateway, public, "203.0.113.2")
	return tm
}

// awaitComparison returns once a full comparison has ended, since nothing else corrects a row that is not touched.
func (l *lab) awaitComparison(p *networkdb.Port) {
	l.t.Helper()
	l.change("", "", func(tx *gorm.DB) error { return update(tx, []string{p.ID}, "problem = 'none'") })
	l.eventually("a full comparison", func() bool {
		l.service.Wake(l.t.Context())
		return l.status(p).problem == ""
	})
}

// verdict is Await, asked again for as long as a busy machine keeps OVN from answering.
func (l *lab) verdict(ports ...string) (err error) {
	l.t.Helper()
	l.eventually("OVN's answer", func() bool {
		err = l.service.Await(l.t.Context(), ports...)
		return !fault.Is(err, fault.Unavailable)
	})
	return err
}

func portGroup(group *networkdb.SecurityGroup) string {
	return "ferry_" + strings.ReplaceAll(group.ID, "-", "_")
}

func repairs(t *testing.T) (count float64) {
	families, err := metrics.Registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if family.GetName() == "ferry_ovn_repairs_total" {
			count = family.GetMetric()[0].GetCounter().GetValue()
		}
	}
	return count
}

func TestNothingIsWrittenWhileNothingChanges(t *testing.T) {
	l := newLab(startCentral(t), "")
	l.cfg.RepairInterval.Duration = time.Millisecond
	tm := l.team()
	stop := l.startConductor()
	l.await()
	written := l.writes()
	require.Positive(t, written)

	l.awaitComparison(tm.server)
	stop()
	l.startConductor()
	l.awaitComparison(tm.server)
	_ = l.northbound.Stop(0)
	l.startDatabase("nb")
	l.awaitComparison(tm.server)
	assert.Equal(t, written, l.writes())

	l.rule(tm.group, tcpIn(4, 80))
	l.eventually("the rule", func() bool { return l.writes() > written })
	l.awaitComparison(tm.server)
	assert.Equal(t, written+1, l.writes())
}

func TestDriftIsRepairedAndOthersRowsAreLeft(t *testing.T) {
	c := startCentral(t)
	l, neighbour := newLab(c, ""), newLab(c, "")
	tm := l.team()
	neighbour.team()
	neighbour.startConductor()
	neighbour.await()
	l.nbctl("ls-add", "theirs", "--", "lsp-add", "theirs", "their-port", "--", "pg-add", "their_group", "their-port",
		"--", "create", "DHCP_Options", "cidr=10.0.0.0/24")
	stop := l.startConductor()
	l.await()
	dump := func() []string {
		l.nbctl("--wait=sb", "sync")
		lines := strings.Split(l.run("ovsdb-client", "--format=csv", "dump", l.remote("nb")), "\n")
		return slices.DeleteFunc(lines, func(line string) bool {
			return strings.Contains(line, "ferry:writer") || strings.Contains(line, "northd_internal_version")
		})
	}
	whole := dump()
	stop()

	sw, router, group := "ferry-"+tm.network.ID, "ferry-"+tm.router.ID, portGroup(tm.group)
	lease, err := db.One[networkdb.Writer](l.db.Read(t.Context()), db.ErrNoRow)
	require.NoError(t, err)
	drop := "ferry_" + strings.ReplaceAll(lease.CloudID, "-", "_") + "_drop"
	for _, edits := range [][]string{
		{"lsp-set-port-security " + tm.client.ID, "clear Logical_Switch_Port " + tm.server.ID + " external_ids"},
		{"acl-del " + drop, "acl-add " + group + " to-lport 2000 ip allow", "acl-add " + sw + " to-lport 2000 ip allow"},
		{"pg-set-ports " + group + " their-port", "add Address_Set " + group + "_members4 addresses 192.0.2.1"},
		{
			"lr-nat-del " + router, "lr-route-add " + router + " 10.7.0.0/16 10.0.0.5",
			"lr-policy-add " + router + " 1 ip drop",
		},
		{"lsp-del " + tm.server.ID, "lsp-add " + sw + " " + tm.server.ID, "pg-del " + group, "pg-add " + group},
		{"ls-del " + sw, "lr-del " + router, "create Address_Set name=stray external_ids:ferry\\:cloud=" + lease.CloudID},
	} {
		for _, edit := range edits {
			l.nbctl(strings.Fields(edit)...)
		}
		assert.Contains(t, strings.Join(l.examine(), "\n"), "drift: OVN differs from the database in", edits)
		before, stop := repairs(t), l.startConductor()
		l.await()
		stop()
		assert.Greater(t, repairs(t), before)
		assert.Equal(t, whole, dump(), edits)
	}

	// Another's port keeps a deleted network's switch in OVN, and the doctor says so.
	l.startConductor()
	spare, _ := l.network("")
	l.await()
	l.nbctl("lsp-add", "ferry-"+spare.ID, "lodger")
	l.remove(networkdb.KindNetwork, spare.ID, spare)
	l.await()
	assert.Equal(t, []string{"ovn: the Logical_Switch ferry-" + spare.ID + " has ports that Ferry did not make: lodger"},
		l.examine())

	// A port is not written while its filter is broken, and one that is deleted comes back, with no interval between.
	l.nbctl("acl-del", drop)
	late := l.port(tm.network, tm.group, "10.0.0.7")
	l.await()
	assert.False(t, l.connects(tm.client, late, 80))
	l.nbctl("lsp-del", "lodger", "--", "lsp-del", tm.server.ID)
	l.eventually("the port", func() bool { return slices.Contains(l.names("Logical_Switch_Port"), tm.server.ID) })
	assert.NotContains(t, l.names("Logical_Switch"), "ferry-"+spare.ID)
}

func TestARowThatOVNRefusesHoldsUpNoOther(t *testing.T) {
	l := newLab(startCentral(t), "")
	tm := l.team()
	l.startConductor()
	l.await()
	bad, good := l.newPort(tm.network, tm.group, "10.0.0.7"), l.newPort(tm.network, tm.group, "10.0.0.8")
	l.nbctl("ls-add", "theirs", "--", "lsp-add", "theirs", bad.ID)
	// A port with a protocol that has none is refused by the API. Should one get this far, it allows nothing.
	odd := tcpIn(4, 80)
	odd.ProtocolNumber = new(112)
	l.rule(tm.group, odd)
	l.savePort(bad)
	l.savePort(good)
	l.rule(tm.group, tcpIn(4, 443))
	l.await()
	assert.True(t, l.connects(tm.client, good, 443))
	assert.Empty(t, l.receivers(packet(tm.client, good.MAC, tm.client.IPs[0], good.IPs[0], "ip.proto == 112")))
	err := l.verdict(good.ID, bad.ID)
	assert.True(t, fault.Is(err, fault.Conflict), err)
	assert.Contains(t, fault.From(err).For(true), "constraint violation")
	assert.Equal(t, status{problem: problemRefused}, l.status(bad))
	assert.Contains(t, l.examine(), "drift: OVN differs from the database in the port "+bad.ID)

	l.nbctl("ls-del", "theirs")
	require.NoError(t, l.verdict(bad.ID))
	assert.True(t, l.connects(tm.client, bad, 443))
	assert.Empty(t, l.status(bad).problem)
}

func TestPortsSayWhyWhileOVNIsDown(t *testing.T) {
	l := newLab(startCentral(t), "")
	tm := l.team()
	l.startConductor()
	l.await()
	_ = l.northbound.Stop(0)
	waiting := l.port(tm.network, tm.group, "10.0.0.7")
	err := l.service.Await(t.Context(), waiting.ID)
	assert.True(t, fault.Is(err, fault.Unavailable))
	assert.Equal(t, unreachableMessage, fault.From(err).For(false))
	assert.Equal(t, status{problem: problemWaiting}, l.status(waiting))
	assert.Empty(t, l.status(tm.server).problem)
	found, err := l.service.Findings(t.Context())
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Regexp(t, "does not answer: .*nb.sock.*; changes that wait: 1", found[0].Detail)

	// It comes back empty, and without ovn-northd.
	_ = l.northd.Stop(0)
	require.NoError(t, os.Remove(l.path("nb.db")))
	l.startDatabase("nb")
	l.awaitStatus(waiting, status{})
	assert.ErrorContains(t, l.service.Await(t.Context(), waiting.ID), errNoNorthd.Message)
	assert.Contains(t, strings.Join(l.examine(), "\n"), "ovn-northd has not taken up")
	l.startNorthd()
	l.await()
	assert.True(t, l.connects(tm.client, waiting, 22))
	assert.False(t, l.connects(tm.client, waiting, 80))

	_ = l.northd.Stop(0)
	assert.ErrorContains(t, l.service.Await(t.Context(), waiting.ID), errNoNorthd.Message)
}

func TestAPortFollowsItsHostsAndOVNsWord(t *testing.T) {
	l := newLab(startCentral(t), "")
	tm := l.team()
	l.chassis("host2")
	stop := l.startConductor()
	p, server := tm.server, serverdb.Server{ID: resource().ID, VMState: cloud.Active, Running: true}
	l.change("", "", func(tx *gorm.DB) error { return tx.Create(&server).Error })
	bind := func(host, next string, live bool) string {
		p.ServerID, p.Host, p.NextHost, p.Live = server.ID, host, next, live
		l.savePort(p)
		l.await()
		return l.nbctl("--bare", "--columns=options", "list", "Logical_Switch_Port", p.ID)
	}
	assert.Equal(t, "iface-id-ver=unbound", bind("", "", false))
	assert.Equal(t, "activation-strategy=rarp requested-chassis=chassis-host1,chassis-host2",
		bind("host1", "host2", true))
	assert.Equal(t, "requested-chassis=chassis-host1,chassis-host2", bind("host1", "host2", false))
	assert.Equal(t, "requested-chassis=chassis-host2", bind("host2", "", false))
	found, err := l.service.Findings(t.Context())
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Equal(t, []string{server.ID, "runs, but its port " + p.ID + " is not up in OVN"},
		[]string{found[0].ServerID, found[0].Detail})

	l.sbctl("lsp-bind", p.ID, "chassis-host2")
	l.awaitStatus(p, status{up: true})
	assert.Empty(t, l.examine())

	// An agent that starts while its switch is down reports no chassis.
	stop()
	l.host("host2")
	l.startConductor()
	assert.Equal(t, "requested-chassis=chassis-host2", bind("host2", "", false))
	assert.Equal(t, []string{"chassis: has ports under OVN, but reports no chassis"}, l.examine())
	l.sbctl("lsp-unbind", p.ID)
	l.awaitStatus(p, status{})

	p.Settings.Bridge = "br0"
	l.savePort(p)
	l.await()
	assert.NotContains(t, l.names("Logical_Switch_Port"), p.ID)
}

func TestOnlyTheHolderOfTheLeaseWrites(t *testing.T) {
	l := newLab(startCentral(t), services.StartMariaDB(t).NewDatabase(t))
	ctx, tm := t.Context(), l.team()
	lease := func() networkdb.Writer {
		row, err := db.One[networkdb.Writer](l.db.Read(ctx), nil)
		require.NoError(t, err)
		return row
	}

	// This writer stalls, after it has worked out a rule that is then deleted.
	first, taken, err := l.newService().takeLease(ctx)
	require.True(t, taken, err)
	stalled := l.newService().newWriter(first)
	defer func() { stalled.watch.stop() }()
	require.NoError(t, stalled.pass(ctx))
	rule := l.rule(tm.group, tcpIn(4, 80))
	changed := things{{Kind: networkdb.KindGroup, ID: tm.group.ID}: true}
	require.NoError(t, stalled.model.refresh(l.db.Read(ctx), changed))
	stale := stalled.ops(stalled.want.update(&stalled.model.Cloud, changed))
	l.remove(networkdb.KindGroup, tm.group.ID, rule)
	assert.Contains(t, strings.Join(l.examine(), "\n"), "changes wait for OVN")

	l.change("", "", func(tx *gorm.DB) error { return networkdb.SetLease(tx, first.Holder, 0) })
	stop := l.startConductor()
	l.eventually("the changes to be taken", func() bool { return len(l.examine()) == 0 })
	_, err = stalled.transact(ctx, stale...)
	assert.ErrorIs(t, err, errFenced)
	assert.ErrorIs(t, stalled.compareAll(ctx), errHandedOver)
	l.await()
	assert.False(t, l.connects(tm.client, tm.server, 80))

	// A second conductor asks the first, and does not wait for the lease to lapse once that has stopped.
	second := lease().Holder
	l.startConductor()
	l.rule(tm.group, tcpIn(4, 443))
	l.await()
	assert.True(t, l.connects(tm.client, tm.server, 443))
	assert.Equal(t, second, lease().Holder)
	stop()
	held, err := networkdb.LeaseIsHeld(l.db.Read(ctx).Where("holder = ?", second))
	require.NoError(t, err)
	assert.False(t, held)
	l.rule(tm.group, tcpIn(4, 8443))
	l.await()
	assert.True(t, l.connects(tm.client, tm.server, 8443))
}

func TestTLS(t *testing.T) {
	l := newLab(startCentral(t), "")
	tm, port := l.team(), services.FreePort(t)
	for _, name := range []string{"server.pem", "client.pem"} {
		writeCertificate(t, l.path(name))
	}
	_ = l.northbound.Stop(0)
	l.startDatabase("nb", "--remote=pssl:"+port+":127.0.0.1", "--private-key="+l.path("server.pem"),
		"--certificate="+l.path("server.pem"), "--ca-cert="+l.path("client.pem"))
	// The first member of this cluster is down.
	l.cfg.NorthboundConnection = "ssl:127.0.0.1:" + services.FreePort(t) + ", ssl:127.0.0.1:" + port
	l.cfg.NorthboundKey, l.cfg.NorthboundCert = l.path("client.pem"), l.path("client.pem")

	found, err := l.newService().Findings(t.Context())
	require.NoError(t, err)
	assert.Contains(t, found[0].Detail, "needs network.ovn_nb_private_key, ovn_nb_certificate and ovn_nb_ca_cert")
	l.cfg.NorthboundCA = l.path("client.pem")
	stop := l.startConductor()
	l.awaitStatus(tm.server, status{problem: problemWaiting})
	assert.Contains(t, fault.From(l.service.Await(t.Context(), tm.server.ID)).For(true), "certificate verify failed")
	stop()
	l.cfg.NorthboundCA = l.path("server.pem")
	l.startConductor()
	l.await()
	l.sbctl("lsp-bind", tm.server.ID, "chassis-host1")
	l.awaitStatus(tm.server, status{up: true})
}

func writeCertificate(t *testing.T, path string) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: filepath.Base(path)}, NotAfter: time.Now().Add(time.Hour),
		NotBefore: time.Now().Add(-time.Hour),
	}
	certificate, certificateErr := x509.CreateCertificate(cryptorand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, errors.Join(certificateErr, keyErr, os.WriteFile(path, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600)))
}

// Each pass writes only what has changed. Whatever that was, OVN must end as a full comparison would have it.
func TestChangesAddUpToTheWhole(t *testing.T) {
	l := newLab(startCentral(t), "")
	ctx, tm, seed := t.Context(), l.team(), rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	lease, taken, err := l.newService().takeLease(ctx)
	require.True(t, taken, err)
	w := l.newService().newWriter(lease)
	defer func() { w.watch.stop() }()
	require.NoError(t, w.pass(ctx))

	groups := []*networkdb.SecurityGroup{tm.group, l.group()}
	networks, subnets := []*networkdb.Network{}, []*networkdb.Subnet{}
	var ports []*networkdb.Port
	var rules []*networkdb.SecurityGroupRule
	addNetwork := func() {
		n, made := l.network("", fmt.Sprintf("10.%d.0.0/16", 1+len(networks)))
		networks, subnets = append(networks, n), append(subnets, made...)
	}
	addPort := func() {
		i := random.IntN(len(networks))
		address := fmt.Sprintf("10.%d.1.%d", 1+i, l.ports)
		ports = append(ports, l.port(networks[i], pick(random, groups...), address))
	}
	edit := func(change func(*networkdb.Port)) func() {
		return func() {
			p := pick(random, ports...)
			change(p)
			l.savePort(p)
		}
	}
	addNetwork()
	addPort()
	actions := []func(){
		addNetwork, addPort, addPort,
		func() { groups = append(groups, l.group(randomRule(random, groups))) },
		func() { rules = append(rules, l.rule(pick(random, groups...), randomRule(random, groups))) },
		func() {
			if len(rules) > 0 {
				rule := pick(random, rules...)
				l.remove(networkdb.KindGroup, rule.GroupID, rule)
			}
		},
		func() { l.removePort(pick(random, ports...)) },
		func() {
			subnet := pick(random, subnets...)
			subnet.DHCP = !subnet.DHCP
			l.save(networkdb.KindNetwork, subnet.NetworkID, subnet)
		},
		func() {
			n := pick(random, networks...)
			n.MTU--
			l.save(networkdb.KindNetwork, n.ID, n)
		},
		edit(func(p *networkdb.Port) { p.Groups = []string{pick(random, groups...).ID} }),
		edit(func(p *networkdb.Port) { p.PortSecurity = !p.PortSecurity }),
		edit(func(p *networkdb.Port) {
			p.AddressPairs = pick(random, nil, []networkdb.AddressPair{{Prefix: prefix("10.0.0.5/32"), MAC: p.MAC}})
			p.DHCPOptions = pick(random, nil, []networkdb.DHCPOption{{Name: "default-ttl", Value: "9", IPVersion: 4}})
		}),
		edit(func(p *networkdb.Port) {
			if p.DeviceOwner, p.DeviceID = "", ""; random.IntN(3) > 0 {
				p.DeviceOwner, p.DeviceID = networkdb.OwnerRouterInterface, tm.router.ID
			}
		}),
	}
	inStep := func() {
		require.NoError(t, w.applyChanges(ctx))
		require.NotContains(t, strings.Join(l.examine(), "\n"), "drift")
	}
	for range 25 {
		for range 1 + random.IntN(5) {
			pick(random, actions...)()
		}
		inStep()
	}

	// These do not fit on one command line.
	l.change("", "", func(tx *gorm.DB) (err error) {
		for i := range 250 {
			p := l.newPort(networks[0], tm.group, fmt.Sprint("10.1.2.", i))
			p.DHCPOptions = []networkdb.DHCPOption{{Name: "bootfile-name", Value: strings.Repeat("&", 255), IPVersion: 4}}
			ports, err = append(ports, p), errors.Join(err, writePort(tx, p), networkdb.Touch(tx, networkdb.KindPort, p.ID))
		}
		return err
	})
	written := l.writes()
	inStep()
	assert.Less(t, l.writes()-written, 12)

	l.change("", "", func(tx *gorm.DB) (err error) {
		for table, kind := range map[string]networkdb.Kind{
			"ports": networkdb.KindPort, "networks": networkdb.KindNetwork, "routers": networkdb.KindRouter,
			"security_groups": networkdb.KindGroup,
		} {
			var ids []string
			err = errors.Join(err, tx.Table(table).Pluck("id", &ids).Error, tx.Exec("DELETE FROM "+table).Error)
			err = errors.Join(err, networkdb.Touch(tx, kind, ids...))
		}
		return err
	})
	inStep()
	assert.Empty(t, l.nbctl("show")+l.nbctl("list", "DHCP_Options"))
	assert.Len(t, l.names("Port_Group"), 1)
}

func TestAClusterThatLosesItsLeader(t *testing.T) {
	c := startCentral(t)
	_, _ = c.northbound.Stop(0), c.northd.Stop(0)
	var members []*process.Child
	for i := range 3 {
		name := fmt.Sprint("member", i)
		if i == 0 {
			c.run("ovsdb-tool", "create-cluster", c.path(name+".db"), "/usr/share/ovn/ovn-nb.ovsschema", c.remote("raft0"))
		} else {
			c.run("ovsdb-tool", "join-cluster", c.path(name+".db"), "OVN_Northbound", c.remote(fmt.Sprint("raft", i)),
				c.remote("raft0"))
		}
		members, c.cluster = append(members, c.startDatabase(name)), append(c.cluster, c.remote(name))
		c.run("ovsdb-client", "--timeout=60", "wait", c.remote(name), "OVN_Northbound", "connected")
	}
	c.startNorthd()
	l := newLab(c, "")
	tm := l.team()
	l.startConductor()
	l.await()

	_ = members[0].Stop(0)
	l.rule(tm.group, tcpIn(4, 80))
	l.await()
	assert.True(t, l.connects(tm.client, tm.server, 80))
	l.sbctl("lsp-bind", tm.server.ID, "chassis-host1")
	l.awaitStatus(tm.server, status{up: true})
}
