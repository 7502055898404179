package journal

import (
	"maps"
	"slices"
)

// Layer is one file of a disk's chain, together with its holders. A holder needs the disk as it is seen
// through that layer, so it also needs every layer below. A layer is merged or removed only if no holder
// needs it unchanged.
type Layer struct {
	// Dir names the instance directory, and Name the file in it.
	Dir     string   `json:"dir"`
	Name    string   `json:"name"`
	Holders []Holder `json:"holders,omitempty"`
}

// Holder is something that needs a layer.
type Holder struct {
	Kind HolderKind `json:"kind"`
	ID   string     `json:"id"`
	// Copy names the copy that a snapshot belongs to, and goes with.
	Copy string `json:"copy,omitempty"`
}

func (h Holder) String() string { return string(h.Kind) + " " + h.ID }

// HolderKind says what a holder is. The values are stored.
type HolderKind string

// Each copy holds its top layers under its own id, with the kind that follows from its role, and those of its
// snapshots under their ids. Any other holder stays until whoever recorded it removes it, or until the server is
// deleted.
const (
	GuestHolder      HolderKind = "guest"
	RevertHolder     HolderKind = "revert"
	QuarantineHolder HolderKind = "quarantine"
	StandbyHolder    HolderKind = "standby"
	SnapshotHolder   HolderKind = "snapshot"
)

var holderKinds = map[Role]HolderKind{
	Incoming: GuestHolder, Active: GuestHolder, Sealed: RevertHolder, Quarantined: QuarantineHolder,
	Standby: StandbyHolder,
}

// IsCopy reports whether the holder is one of the server's copies.
func (h Holder) IsCopy() bool {
	return h.Kind == GuestHolder || h.Kind == RevertHolder || h.Kind == QuarantineHolder || h.Kind == StandbyHolder
}

// updateCopyHolders runs at every change of the record, so the holders never disagree with the copies. A
// layer that stops being a copy's top stays in the list, with no holder, until it is merged.
func (r *Record) updateCopyHolders() {
	for i := range r.Layers {
		r.Layers[i].Holders = slices.DeleteFunc(
			r.Layers[i].Holders,
			func(h Holder) bool { return h.IsCopy() || h.Copy != "" },
		)
	}
	dirs := map[string]bool{}
	for _, c := range r.Copies {
		dirs[c.Dir] = true
		for _, top := range slices.Sorted(maps.Values(c.Tops)) {
			layer := r.layer(c.Dir, top)
			layer.Holders = append(layer.Holders, Holder{Kind: holderKinds[c.Role], ID: c.ID})
		}
		for _, id := range slices.Sorted(maps.Keys(c.Snapshots)) {
			for _, top := range slices.Sorted(maps.Values(c.Snapshots[id])) {
				layer := r.layer(c.Dir, top)
				layer.Holders = append(layer.Holders, Holder{Kind: SnapshotHolder, ID: id, Copy: c.ID})
			}
		}
	}
	r.Layers = slices.DeleteFunc(r.Layers, func(layer Layer) bool { return !dirs[layer.Dir] })
}

// layer finds a layer in the list, or adds it.
func (r *Record) layer(dir, name string) *Layer {
	at := slices.IndexFunc(r.Layers, func(layer Layer) bool { return layer.Dir == dir && layer.Name == name })
	if at < 0 {
		at, r.Layers = len(r.Layers), append(r.Layers, Layer{Dir: dir, Name: name})
	}
	return &r.Layers[at]
}

// HeldByOthers lists the layers in the directory of c that have a holder other than c. In the result, c is
// left out of each layer's holders.
func (e *Entry) HeldByOthers(c Copy) (held []Layer) {
	for _, layer := range e.Record().Layers {
		layer.Holders = slices.DeleteFunc(slices.Clone(layer.Holders), func(h Holder) bool {
			return h.IsCopy() && h.ID == c.ID
		})
		if layer.Dir == c.Dir && len(layer.Holders) > 0 {
			held = append(held, layer)
		}
	}
	return held
}

// SetLayers records which layers a directory has. It never drops one that has a holder, and so needs no
// flush.
func (e *Entry) SetLayers(dir string, names []string) error {
	set := func(r *Record) {
		r.Layers = slices.DeleteFunc(r.Layers, func(layer Layer) bool {
			return layer.Dir == dir && len(layer.Holders) == 0 && !slices.Contains(names, layer.Name)
		})
		for _, name := range names {
			r.layer(dir, name)
		}
	}
	before := e.Record()
	after := before.clone()
	set(&after)
	sameFile := func(a, b Layer) bool { return a.Dir == b.Dir && a.Name == b.Name }
	if slices.EqualFunc(before.Layers, after.Layers, sameFile) {
		return nil
	}
	return e.UpdateWithoutFlush(set)
}
