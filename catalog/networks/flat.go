package networks

import (
	"cmp"
	"context"
	"slices"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/config"
)

func derivedID(from string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("urn:ferry:"+from)).String()
}

// FlatID is the id of a network of network.flat. It follows from the name, so all roles agree on it.
func FlatID(name string) string { return derivedID("network:" + name) }

// FlatSubnetID is the id of such a network's subnet.
func FlatSubnetID(networkID string) string { return derivedID("subnet:" + networkID) }

func flatRows(flat config.FlatNetwork, rank, mtu int) (networkdb.Network, networkdb.Subnet) {
	network := networkdb.Network{
		Resource: networkdb.NewResource(""),
		Shared:   true, MTU: mtu, Type: networkdb.Flat, Bridge: flat.Bridge, DefaultRank: rank,
	}
	network.ID, network.Name = FlatID(flat.Name), flat.Name
	first, last := flat.Pool()
	subnet := networkdb.Subnet{
		Resource: network.Resource, NetworkID: network.ID,
		CIDR: flat.CIDR, Gateway: flat.Gateway, DNS: flat.DNS, Pools: []networkdb.Pool{{Start: first, End: last}},
	}
	subnet.ID = FlatSubnetID(network.ID)
	return network, subnet
}

// AddFlat stores the networks of network.flat that have no row yet.
func AddFlat(ctx context.Context, database *db.DB, settings config.Network) error {
	return applyFlat(ctx, database, func(read *gorm.DB) ([]write, error) { return planFlat(read, settings, false) })
}

// SyncFlat brings the rows in line with network.flat. It leaves the ports as they are, since their guests would not
// follow.
func SyncFlat(ctx context.Context, database *db.DB, settings config.Network) error {
	return applyFlat(ctx, database, func(read *gorm.DB) ([]write, error) { return planFlat(read, settings, true) })
}

type write func(tx *gorm.DB) error

// applyFlat starts a transaction only if there is something to write, so that a role can start on a full disk.
func applyFlat(ctx context.Context, database *db.DB, plan func(*gorm.DB) ([]write, error)) error {
	if writes, err := plan(database.Read(ctx)); err != nil || len(writes) == 0 {
		return err
	}
	return database.Tx(ctx, func(tx *gorm.DB) error {
		if err := networkdb.Lock(tx); err != nil {
			return err
		}
		writes, err := plan(tx)
		for i := 0; err == nil && i < len(writes); i++ {
			err = writes[i](tx)
		}
		return err
	})
}

func planFlat(read *gorm.DB, settings config.Network, edit bool) (writes []write, err error) {
	rows, err := db.All[networkdb.Network](read.Where("project_id = ''"))
	if err != nil {
		return nil, err
	}
	stored := map[string]networkdb.Network{}
	for _, row := range rows {
		stored[row.ID] = row
	}
	for i, flat := range settings.Flat {
		network, subnet := flatRows(flat, i+1, settings.PhysicalMTU)
		old, exists := stored[network.ID]
		delete(stored, network.ID)
		if !exists {
			writes = append(writes, insertFlat(network, subnet))
		} else if edit {
			changes, err := planEdit(read, old, network, subnet)
			if err != nil {
				return nil, err
			}
			writes = append(writes, changes...)
		}
	}
	if !edit {
		return writes, nil
	}
	for _, dropped := range stored {
		changes, err := planDrop(read, dropped)
		if err != nil {
			return nil, err
		}
		writes = append(writes, changes...)
	}
	orphans, err := planOrphans(read, settings)
	return append(writes, orphans...), err
}

// planOrphans stores each network that had left the settings before networks had rows, as one of its ports knows it.
func planOrphans(read *gorm.DB, settings config.Network) (writes []write, err error) {
	ports, err := db.All[serverdb.Port](read.Where(
		"id IN (SELECT MIN(id) FROM ports WHERE network_id NOT IN (SELECT id FROM networks) GROUP BY network_id)"))
	if err != nil {
		return nil, err
	}
	// Only the column that earlier releases wrote with each server has the network's name.
	type formerPort struct {
		Network string `json:"network"`
	}
	type formerServer struct {
		Ports []formerPort `gorm:"serializer:json"`
	}
	for _, port := range ports {
		server, err := db.One[formerServer](read.Table("servers").Select("ports").Where("id = ?", port.ServerID), nil)
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(server.Ports, func(p formerPort) bool { return FlatID(p.Network) == port.NetworkID })
		if at < 0 {
			continue
		}
		name, s := server.Ports[at].Network, port.Settings
		if slices.ContainsFunc(settings.Flat, func(flat config.FlatNetwork) bool { return flat.Name == name }) {
			continue
		}
		network, subnet := flatRows(config.FlatNetwork{
			Name: name, Bridge: s.Bridge, CIDR: s.Address.Masked(), Gateway: s.Gateway, DNS: s.DNS,
		}, 0, settings.PhysicalMTU)
		writes = append(writes, insertFlat(network, subnet))
	}
	return writes, nil
}

func insertFlat(network networkdb.Network, subnet networkdb.Subnet) write {
	return func(tx *gorm.DB) error { return cmp.Or(tx.Create(&network).Error, tx.Create(&subnet).Error) }
}

// planEdit gives a network that has been brought under OVN only its rank.
func planEdit(read *gorm.DB, old, network networkdb.Network, subnet networkdb.Subnet) (writes []write, err error) {
	if old.UnderOVN() {
		network.Bridge, network.MTU = "", old.MTU
	}
	if old.Bridge != network.Bridge || old.MTU != network.MTU || old.DefaultRank != network.DefaultRank {
		old.Bridge, old.MTU, old.DefaultRank = network.Bridge, network.MTU, network.DefaultRank
		writes = append(writes, func(tx *gorm.DB) error {
			return networkdb.Save(tx, &old, "bridge", "mtu", "default_rank")
		})
	}
	if old.UnderOVN() {
		return writes, nil
	}
	was, err := GetSubnet(read, Ferry, subnet.ID)
	if was.CIDR != subnet.CIDR || was.Gateway != subnet.Gateway ||
		!slices.Equal(was.DNS, subnet.DNS) || !slices.Equal(was.Pools, subnet.Pools) {
		subnet.Resource = was.Resource
		writes = append(writes, func(tx *gorm.DB) error {
			return networkdb.Save(tx, &subnet, "cidr", "gateway", "dns", "pools")
		})
	}
	return writes, err
}

// planDrop deletes a network that has left the settings, once nothing is on it. Until then it only loses its rank.
func planDrop(read *gorm.DB, network networkdb.Network) ([]write, error) {
	inUse, err := hasRow(read.Model(&networkdb.Port{}).Where("network_id = ?", network.ID))
	switch {
	case !inUse && !network.UnderOVN():
		// Any addresses stay, for the guests of deleted servers that may still run if the network comes back.
		return []write{func(tx *gorm.DB) error {
			return cmp.Or(tx.Where("network_id = ?", network.ID).Delete(&networkdb.Subnet{}).Error, tx.Delete(&network).Error)
		}}, err
	case network.DefaultRank > 0:
		network.DefaultRank = 0
		return []write{func(tx *gorm.DB) error { return networkdb.Save(tx, &network, "default_rank") }}, err
	}
	return nil, err
}

// hasRow is like db.Exists, but stops at the first row.
func hasRow(query *gorm.DB) (bool, error) {
	var found []int
	err := query.Select("1").Limit(1).Find(&found).Error
	return len(found) > 0, err
}
