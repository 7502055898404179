package ovn

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/ovn/render"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
)

// scope is the ids to read. A nil scope means all.
type scope []string

func (s scope) of(read *gorm.DB, column string) *gorm.DB {
	if s == nil {
		return read
	}
	return read.Where(column+" IN ?", []string(s))
}

// things is a set.
type things map[render.Thing]bool

func (t things) add(kind networkdb.Kind, ids ...string) {
	for _, id := range ids {
		if id != "" {
			t[render.Thing{Kind: kind, ID: id}] = true
		}
	}
}

func (t things) ids(kind networkdb.Kind) (ids []string) {
	for thing := range t {
		if thing.Kind == kind {
			ids = append(ids, thing.ID)
		}
	}
	return ids
}

// model is the reconciler's copy of Ferry's rows. Its reads are not of one instant, but whatever changes between two
// of them is listed as a change, and read again.
type model struct{ render.Cloud }

// loadModel reads each kind of row before the kinds that it refers to, so that only what has been deleted is missing.
func loadModel(read *gorm.DB, cloudID uuid.UUID) (*model, things, error) {
	m := &model{render.Cloud{
		ID: cloudID, Networks: map[string]*render.Network{}, Ports: map[string]*networkdb.Port{},
		Groups: map[string]*render.Group{}, Routers: map[string]*render.Routing{}, Hosts: map[string]render.Host{},
	}}
	all := things{{Kind: render.KindBase}: true}
	_, hostsErr := m.readHosts(read, nil)
	err := cmp.Or(hostsErr, m.readPorts(read, nil, all), m.readRouters(read, nil, all), m.readGroups(read, nil, all),
		m.readNetworks(read, nil, all))
	return m, all, err
}

// idsPerQuery keeps a statement within what SQLite takes.
const idsPerQuery = 1000

// refresh reads the things that have changed, and any that they refer to and the model lacks. It adds to changed all
// that must be rendered again.
func (m *model) refresh(read *gorm.DB, changed things) error {
	type reader struct {
		kind networkdb.Kind
		read func(*gorm.DB, scope, things) error
	}
	done, next := things{}, maps.Clone(changed)
	for len(next) > 0 {
		for _, r := range []reader{
			{networkdb.KindPort, m.readPorts},
			{networkdb.KindRouter, m.readRouters},
			{networkdb.KindGroup, m.readGroups},
			{networkdb.KindNetwork, m.readNetworks},
		} {
			for ids := range slices.Chunk(next.ids(r.kind), idsPerQuery) {
				if err := r.read(read, ids, changed); err != nil {
					return err
				}
			}
		}
		maps.Copy(done, next)
		next = m.referredTo(changed)
		maps.DeleteFunc(next, func(thing render.Thing, _ bool) bool { return done[thing] })
	}
	for _, id := range changed.ids(networkdb.KindRouter) {
		if router := m.Routers[id]; router != nil {
			changed.add(networkdb.KindPort, router.Ports...)
		}
	}
	return nil
}

// referredTo lists what must be read with the changed things: what the model lacks, and a router with all its ports.
func (m *model) referredTo(changed things) things {
	found := things{}
	addGroup := func(id string) {
		if m.Groups[id] == nil {
			found.add(networkdb.KindGroup, id)
		}
	}
	for thing := range changed {
		switch port, group, router := m.Ports[thing.ID], m.Groups[thing.ID], m.Routers[thing.ID]; {
		case thing.Kind == networkdb.KindPort && port != nil:
			if m.Networks[port.NetworkID] == nil {
				found.add(networkdb.KindNetwork, port.NetworkID)
			}
			for _, id := range port.Groups {
				addGroup(id)
			}
		case thing.Kind == networkdb.KindGroup && group != nil:
			for _, rule := range group.Rules {
				addGroup(rule.RemoteGroupID)
			}
		case thing.Kind == networkdb.KindRouter:
			found[thing] = true
			if router != nil {
				found.add(networkdb.KindPort, router.Ports...)
			}
		}
	}
	return found
}

// portsUnderOVN starts a query for the ports of the networks that are under OVN. Some may still be on a bridge.
func portsUnderOVN(read *gorm.DB) *gorm.DB {
	return read.Table("ports").
		Where("EXISTS (SELECT 1 FROM networks WHERE networks.id = ports.network_id AND networks.bridge = '')")
}

func (m *model) readPorts(read *gorm.DB, ids scope, changed things) error {
	ports, err := networkdb.Ports(ids.of(portsUnderOVN(read), "id"))
	if err != nil {
		return err
	}
	for _, id := range ids {
		if old := m.Ports[id]; old != nil {
			changed.add(networkdb.KindRouter, render.RouterOf(old))
			changed.add(networkdb.KindPort, id)
			delete(m.Ports, id)
		}
	}
	for i := range ports {
		port := &ports[i]
		m.Ports[port.ID] = port
		changed.add(networkdb.KindPort, port.ID)
		changed.add(networkdb.KindRouter, render.RouterOf(port))
	}
	return nil
}

func (m *model) readRouters(read *gorm.DB, ids scope, changed things) error {
	ports, portsErr := db.All[networkdb.Port](ids.of(read, "device_id").Select("id", "device_id").Order("id").
		Where("device_owner IN ?", []string{networkdb.OwnerRouterInterface, networkdb.OwnerRouterGateway}))
	floating, floatingErr := db.All[networkdb.FloatingIP](ids.of(read, "router_id"))
	routers, err := db.All[networkdb.Router](ids.of(read, "id"))
	if err := cmp.Or(portsErr, floatingErr, err); err != nil {
		return err
	}
	for _, id := range ids {
		if old := m.Routers[id]; old != nil {
			changed.add(networkdb.KindPort, old.Ports...)
			delete(m.Routers, id)
		}
	}
	for _, router := range routers {
		m.Routers[router.ID] = &render.Routing{Router: router}
		changed.add(networkdb.KindRouter, router.ID)
	}
	for _, port := range ports {
		if router := m.Routers[port.DeviceID]; router != nil {
			router.Ports = append(router.Ports, port.ID)
		}
	}
	for _, address := range floating {
		if router := m.Routers[address.RouterID]; router != nil {
			router.Floating = append(router.Floating, address)
		}
	}
	return nil
}

func (m *model) readGroups(read *gorm.DB, ids scope, changed things) error {
	rules, rulesErr := db.All[networkdb.SecurityGroupRule](ids.of(read, "group_id"))
	groups, err := db.All[networkdb.SecurityGroup](ids.of(read, "id"))
	if err := cmp.Or(rulesErr, err); err != nil {
		return err
	}
	for _, id := range ids {
		delete(m.Groups, id)
	}
	for _, group := range groups {
		m.Groups[group.ID] = &render.Group{SecurityGroup: group}
		changed.add(networkdb.KindGroup, group.ID)
	}
	for _, rule := range rules {
		if group := m.Groups[rule.GroupID]; group != nil {
			group.Rules = append(group.Rules, rule)
		}
	}
	return nil
}

func (m *model) readNetworks(read *gorm.DB, ids scope, changed things) error {
	subnets, subnetsErr := db.All[networkdb.Subnet](ids.of(read, "network_id").Order("ordinal"))
	networks, err := db.All[networkdb.Network](ids.of(read, "id").Where("bridge = ''"))
	if err := cmp.Or(subnetsErr, err); err != nil {
		return err
	}
	before := map[string]*render.Network{}
	for _, id := range ids {
		before[id] = m.Networks[id]
		delete(m.Networks, id)
	}
	// Names and revisions are dropped, so that a change to them does not render all the network's ports again.
	for _, network := range networks {
		network.Resource = networkdb.Resource{ID: network.ID}
		m.Networks[network.ID] = &render.Network{Network: network}
		changed.add(networkdb.KindNetwork, network.ID)
	}
	for _, subnet := range subnets {
		if network := m.Networks[subnet.NetworkID]; network != nil {
			subnet.Resource = networkdb.Resource{ID: subnet.ID}
			network.Subnets = append(network.Subnets, subnet)
		}
	}
	maps.DeleteFunc(before, func(id string, old *render.Network) bool {
		return old == nil || reflect.DeepEqual(old, m.Networks[id])
	})
	if len(before) == 0 {
		return nil
	}
	for _, port := range m.Ports {
		if before[port.NetworkID] != nil {
			changed.add(networkdb.KindPort, port.ID)
			changed.add(networkdb.KindRouter, render.RouterOf(port))
		}
	}
	return nil
}

// readHosts reports whether any of the hosts differs from the model's.
func (m *model) readHosts(read *gorm.DB, names scope) (changed bool, err error) {
	rows, err := db.All[hostdb.Host](names.of(read, "name").Select("name", "facts", "forced_down"))
	if err != nil {
		return false, err
	}
	before := maps.Clone(m.Hosts)
	for _, name := range names {
		delete(m.Hosts, name)
	}
	for _, row := range rows {
		host := render.Host{Gateway: slices.Contains(row.Facts.Offers, hosttrait.OfferGateway)}
		for _, offer := range row.Facts.Offers {
			switch offer.Kind() {
			case hosttrait.Chassis:
				host.Chassis = offer.Name()
			case hosttrait.Provider:
				host.Providers = append(host.Providers, offer.Name())
			}
		}
		// A gateway that hears from no other chassis takes itself to be cut off, and gives up its routers. The last one
		// alive keeps them only once the dead ones are off their lists.
		if row.ForcedDown {
			host.Providers = nil
		}
		if host.Chassis != "" {
			m.Hosts[row.Name] = host
		}
	}
	return !reflect.DeepEqual(before, m.Hosts), nil
}
