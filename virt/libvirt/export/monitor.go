package export

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
)

// disk is one of a running guest's disks.
type disk struct {
	target, path string
	// layers are listed from the top down.
	layers []node
}

// node is QEMU's description of a layer.
type node struct {
	Name  string `json:"node-name"`
	Image struct {
		Size   int64 `json:"virtual-size"`
		Format struct {
			Data struct{ Compat string }
		} `json:"format-specific"`
	}
	Bitmaps []bitmap `json:"dirty-bitmaps"`
}

type bitmap struct {
	Name                    string
	Recording, Inconsistent bool
	// Count is the number of bytes that are marked.
	Count int64
}

func (d disk) top() node {
	if len(d.layers) == 0 {
		return node{}
	}
	return d.layers[0]
}

// monitor sends commands to a guest's QEMU.
type monitor struct {
	conn   *lv.Libvirt
	domain lv.Domain
}

func call[Result, Args any](m monitor, name string, args Args) (Result, error) {
	var reply struct {
		Return Result
		Error  *struct{ Desc string }
	}
	command, err := json.Marshal(struct {
		Execute   string `json:"execute"`
		Arguments Args   `json:"arguments"`
	}{name, args})
	if err != nil {
		return reply.Return, err
	}
	answer, err := m.conn.QEMUDomainMonitorCommand(m.domain, string(command), 0)
	if err == nil {
		err = json.Unmarshal([]byte(answer), &reply)
	}
	if reply.Error != nil {
		err = fmt.Errorf("QEMU refused %s: %s", name, reply.Error.Desc)
	}
	return reply.Return, err
}

// readDisks lists all of a guest's drives, and with nodes also their layers.
func readDisks(conn *lv.Libvirt, domain lv.Domain, withNodes bool) (disks []disk, err error) {
	var live libvirtxml.Domain
	text, err := conn.DomainGetXMLDesc(domain, 0)
	if err := cmp.Or(err, live.Unmarshal(text)); err != nil {
		return nil, err
	}
	var nodes []node
	if withNodes {
		nodes, err = call[[]node](monitor{conn, domain}, "query-named-block-nodes", map[string]bool{"flat": true})
	}
	for _, drive := range live.Devices.Disks {
		d := disk{target: drive.Target.Dev, path: domainxml.PathOf(drive.Source)}
		// libvirt names each node after the index that it gives the layer.
		add := func(index uint) {
			name := fmt.Sprintf("libvirt-%d-format", index)
			d.layers = append(d.layers, node{})
			if at := slices.IndexFunc(nodes, func(n node) bool { return n.Name == name }); at >= 0 {
				d.layers[len(d.layers)-1] = nodes[at]
			}
		}
		if d.path != "" {
			add(drive.Source.Index)
		}
		for store := drive.BackingStore; store != nil && store.Source != nil; store = store.BackingStore {
			add(store.Index)
		}
		disks = append(disks, d)
	}
	return disks, err
}

// KnowsTops compares the nodes that QEMU's drives write to with those that libvirt has recorded.
func (e *Exporter) KnowsTops(ctx context.Context, id string) (agree bool, err error) {
	type drive struct{ Inserted node }
	err = e.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		disks, err := readDisks(conn, domain, true)
		drives, drivesErr := call[[]drive](monitor{conn, domain}, "query-block", struct{}{})
		agree = !slices.ContainsFunc(disks, func(d disk) bool {
			return d.path != "" &&
				!slices.ContainsFunc(drives, func(in drive) bool { return in.Inserted.Name == d.top().Name })
		})
		return cmp.Or(err, drivesErr)
	})
	return agree, err
}
