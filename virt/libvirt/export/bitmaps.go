package export

import (
	"cmp"
	"context"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/qcow2"
	"github.com/ferry/ferry/virt"
)

// The bitmaps are managed through QEMU's monitor. libvirt's own checkpoints would keep a domain from being
// undefined, and cannot span layers of different sizes.

// changesBitmap is a copy of a checkpoint's bitmap that has stopped recording, as an export needs.
const changesBitmap = "changes-for-ferry"

func bitmapOf(checkpoint string) string { return qcow2.OwnBitmap + checkpoint }

func (d disk) changesExport() string { return d.target + "-changes" }

func (n node) has(name string) bool {
	return slices.ContainsFunc(n.Bitmaps, func(b bitmap) bool { return b.Name == name })
}

func (n node) tracks(name string) bool {
	return slices.ContainsFunc(n.Bitmaps, func(b bitmap) bool { return b.Name == name && b.Recording && !b.Inconsistent })
}

// action is one part of a transaction on bitmaps.
type action struct {
	Type string     `json:"type"`
	Data bitmapArgs `json:"data"`
}

type bitmapArgs struct {
	Node       string       `json:"node"`
	Name       string       `json:"name,omitempty"`
	Persistent bool         `json:"persistent,omitempty"`
	Disabled   bool         `json:"disabled,omitempty"`
	Target     string       `json:"target,omitempty"`
	Bitmaps    []bitmapArgs `json:"bitmaps,omitempty"`
}

func remove(n node, name string) action {
	return action{"block-dirty-bitmap-remove", bitmapArgs{Node: n.Name, Name: name}}
}

func merge(into node, target string, from node, name string) action {
	source := []bitmapArgs{{Node: from.Name, Name: name}}
	return action{"block-dirty-bitmap-merge", bitmapArgs{Node: into.Name, Target: target, Bitmaps: source}}
}

func (m monitor) transact(actions []action) (err error) {
	if len(actions) > 0 {
		_, err = call[struct{}](m, "transaction", map[string][]action{"actions": actions})
	}
	return err
}

// carry makes a bitmap of the top layer whole. A snapshot gives the new layer empty bitmaps of the same names, and
// leaves the earlier writes marked only below it. A disk grows only after its bitmaps have been made whole.
func (d disk) carry(name string) (actions []action) {
	for _, lower := range d.layers[1:] {
		if !lower.tracks(name) || lower.Image.Size != d.top().Image.Size {
			break
		}
		actions = append(actions, merge(d.top(), name, lower, name))
	}
	return actions
}

// CarryCheckpoints makes a guest's checkpoints whole after a snapshot, and again before lower layers leave the
// chain, in case the agent died in between. It does nothing unless one of these lower layers has a checkpoint.
func (e *Exporter) CarryCheckpoints(ctx context.Context, id string, lower ...virt.File) error {
	tracked := slices.ContainsFunc(lower, func(file virt.File) bool {
		if file.Format != cloud.Qcow2 {
			return false
		}
		bitmaps, _, err := qcow2.OwnBitmaps(file.Path)
		return len(bitmaps) > 0 || err != nil
	})
	if !tracked {
		return nil
	}
	return e.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		disks, err := readDisks(conn, domain, true)
		var actions []action
		for _, d := range disks {
			for _, b := range d.top().Bitmaps {
				if strings.HasPrefix(b.Name, qcow2.OwnBitmap) && d.top().tracks(b.Name) {
					actions = append(actions, d.carry(b.Name)...)
				}
			}
		}
		return cmp.Or(err, monitor{conn, domain}.transact(actions))
	})
}

// Unchanged implements virt.Exporter. It looks at the lower layers too, whose marks may not have been carried up.
func (e *Exporter) Unchanged(ctx context.Context, id string, tops []string, checkpoint string) (bool, error) {
	var disks []disk
	err := e.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		disks, err = readDisks(conn, domain, true)
		return err
	})
	name := bitmapOf(checkpoint)
	marked := func(n node) bool {
		return slices.ContainsFunc(n.Bitmaps, func(b bitmap) bool { return b.Name == name && b.Count > 0 })
	}
	clean := slices.DeleteFunc(disks, func(d disk) bool {
		return !slices.Contains(tops, d.path) || !d.top().tracks(name) || slices.ContainsFunc(d.layers, marked)
	})
	return err == nil && len(clean) == len(tops), err
}

func (m monitor) track(disks []disk, tracking virt.Tracking) error {
	since := bitmapOf(tracking.Since)
	for _, d := range disks {
		top := d.top()
		if top.Image.Format.Data.Compat != "1.1" { // Only version 3 of qcow2 stores bitmaps.
			continue
		}
		var actions []action
		for _, b := range top.Bitmaps {
			checkpoint, own := strings.CutPrefix(b.Name, qcow2.OwnBitmap)
			if b.Name == since && top.tracks(since) {
				actions = append(actions, d.carry(since)...)
			} else if own && (b.Name == since || tracking.Drops(checkpoint)) || b.Name == changesBitmap {
				actions = append(actions, remove(top, b.Name))
			}
		}
		add := action{
			"block-dirty-bitmap-add",
			bitmapArgs{Node: top.Name, Name: bitmapOf(tracking.Checkpoint), Persistent: true},
		}
		// A name is free only once the transaction that removes its bitmap has ended.
		if top.has(add.Data.Name) {
			if err := m.transact(actions); err != nil {
				return err
			}
			actions = nil
		}
		if tracking.Checkpoint != "" {
			actions = append(actions, add)
		}
		if err := m.transact(actions); err != nil {
			return err
		}
	}
	return nil
}

// exportChanges adds an export for each disk's bitmap to the backup job's server, which ends them when it stops.
func (m monitor) exportChanges(disks []disk, since string) error {
	for _, d := range disks {
		top := d.top()
		if !top.tracks(bitmapOf(since)) {
			continue
		}
		err := m.transact([]action{
			{"block-dirty-bitmap-add", bitmapArgs{Node: top.Name, Name: changesBitmap, Disabled: true}},
			merge(top, changesBitmap, top, bitmapOf(since)),
		})
		if err != nil {
			return err
		}
		_, err = call[struct{}](m, "block-export-add", struct {
			Type    string   `json:"type"`
			ID      string   `json:"id"`
			Node    string   `json:"node-name"`
			Name    string   `json:"name"`
			Bitmaps []string `json:"bitmaps"`
		}{"nbd", d.changesExport(), top.Name, d.changesExport(), []string{changesBitmap}})
		if err != nil {
			return err
		}
	}
	return nil
}
