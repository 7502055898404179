package ovn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/conductor/ovn/render"
	"github.com/ferry/ferry/db/networkdb"
)

// desired is what OVN should have.
type desired struct {
	parts map[render.Thing][]render.Part
	rows  map[render.Key]ovsdb.Row
	// links counts the parts that want each link. Several ports may put the same address into a set.
	links map[render.Link]int
}

func newDesired() *desired {
	return &desired{
		parts: map[render.Thing][]render.Part{}, rows: map[render.Key]ovsdb.Row{}, links: map[render.Link]int{},
	}
}

// step names the rows and links that are brought in line together, or not at all.
type step struct {
	// thing is zero for something that only OVN has.
	thing render.Thing
	rows  []render.Key
	links []render.Link
	needs []render.Link
}

func (s *step) include(part render.Part) {
	for _, row := range part.Rows {
		s.rows = append(s.rows, row.Key)
	}
	s.links = append(s.links, part.Links...)
}

// buildOrder has each kind before those that are built on it.
var buildOrder = []networkdb.Kind{
	render.KindBase, networkdb.KindNetwork, networkdb.KindGroup, networkdb.KindRouter, networkdb.KindPort,
}

// update renders the things again. It returns the steps that take OVN there, in an order that also holds if they are
// spread over several transactions: first what goes, from the top down, then the rest from the bottom up.
func (d *desired) update(cloud *render.Cloud, changed things) []step {
	var gone, kept []step
	for _, thing := range slices.SortedFunc(maps.Keys(changed), func(a, b render.Thing) int {
		return cmp.Or(slices.Index(buildOrder, a.Kind)-slices.Index(buildOrder, b.Kind), cmp.Compare(a.ID, b.ID))
	}) {
		old, parts := d.parts[thing], cloud.Render(thing)
		d.replace(thing, parts)
		at := map[render.Key]int{}
		for _, part := range parts {
			at[part.Rows[0].Key] = len(kept)
			next := step{thing: thing, needs: part.Needs}
			next.include(part)
			kept = append(kept, next)
		}
		for _, part := range old {
			if i, stays := at[part.Rows[0].Key]; stays {
				kept[i].include(part)
				continue
			}
			removal := step{thing: thing}
			removal.include(part)
			gone = append(gone, removal)
		}
	}
	slices.Reverse(gone)
	return append(gone, kept...)
}

func (d *desired) replace(thing render.Thing, parts []render.Part) {
	for _, part := range d.parts[thing] {
		for _, row := range part.Rows {
			delete(d.rows, row.Key)
		}
		for _, link := range part.Links {
			if d.links[link]--; d.links[link] == 0 {
				delete(d.links, link)
			}
		}
	}
	if d.parts[thing] = parts; parts == nil {
		delete(d.parts, thing)
	}
	for _, part := range parts {
		for _, row := range part.Rows {
			d.rows[row.Key] = row.Columns
		}
		for _, link := range part.Links {
			d.links[link]++
		}
	}
}

// diff compares what OVN should have with what it has.
type diff struct {
	want *desired
	have *actual
}

// compare renders the whole cloud, and returns the steps that OVN lacks.
func compare(cloud *render.Cloud, all things, rows snapshot) (diff, []step) {
	cloud.Recall(rows)
	d := diff{want: newDesired()}
	steps := d.want.update(cloud, all)
	d.have = rows.ownPart(d.want, cloud.ID.String())
	delete(d.have.rows, fenceKey(cloud))
	return d, d.needed(append(d.strays(), steps...))
}

// strays returns the steps that remove what is not wanted.
func (d diff) strays() (steps []step) {
	// The links to one row go together, so that a port leaves its switch when it leaves its filter.
	byMember := map[ovsdb.Value][]render.Link{}
	for link := range d.have.links {
		if d.want.links[link] == 0 {
			byMember[link.Member] = append(byMember[link.Member], link)
		}
	}
	for _, links := range byMember {
		steps = append(steps, step{links: links})
	}
	for key := range d.have.rows {
		switch {
		case d.want.rows[key] != nil:
		case !key.Table.Root:
			delete(d.have.rows, key) // OVN drops it with its last link.
		case len(d.have.guests[key]) == 0:
			steps = append(steps, step{rows: []render.Key{key}})
		}
	}
	return steps
}

// needed drops the steps that would change nothing.
func (d diff) needed(steps []step) []step {
	return slices.DeleteFunc(steps, func(s step) bool {
		return !slices.ContainsFunc(s.links, d.linkDiffers) && !slices.ContainsFunc(s.rows, d.rowDiffers)
	})
}

func (d diff) linkDiffers(link render.Link) bool {
	return d.have.links[link] != (d.want.links[link] > 0)
}

func (d diff) rowDiffers(key render.Key) bool {
	if want, have := d.want.rows[key], d.have.rows[key]; want == nil || have == nil {
		return want != nil || have != nil
	}
	return len(d.changedColumns(key)) > 0
}

func (d diff) changedColumns(key render.Key) (changed ovsdb.Row) {
	want, have := d.want.rows[key], d.have.rows[key]
	for column, blank := range key.Table.Blank {
		if value := cmp.Or(want[column], blank); !value.Equal(cmp.Or(have[column], blank)) {
			if changed == nil {
				changed = ovsdb.Row{}
			}
			changed[column] = value
		}
	}
	return changed
}

// set is a column of a row, and mutation an addition to it or a removal from it.
type (
	set struct {
		parent render.Key
		column string
	}
	mutation struct {
		set
		function string
	}
)

// ops turns steps into one transaction. OVSDB passes over a row that is missing, so the transaction checks for each
// row that it counts on: it must fail rather than leave a port outside its filter.
func (d diff) ops(steps []step) []ovsdb.Op {
	var writes, checks, deletes []ovsdb.Op
	seen, members := map[render.Key]bool{}, map[mutation][]ovsdb.Value{}
	required, needed := map[render.Key]bool{}, map[set][]ovsdb.Value{}
	for _, s := range steps {
		for _, key := range s.rows {
			if seen[key] || !d.rowDiffers(key) {
				continue
			}
			seen[key] = true
			switch table, want := key.Table.Name, d.want.rows[key]; {
			case d.have.rows[key] == nil:
				writes = append(writes, ovsdb.Insert(table, key.ID, want))
			case want != nil:
				writes, required[key] = append(writes, ovsdb.Update(table, key.ID, d.changedColumns(key))), true
			case key.Table.Root:
				if shared := key.Table.Shared; shared != "" {
					checks = append(checks, ovsdb.Forbid(table, ovsdb.ID(key.ID), ovsdb.Where(shared, "!=", ovsdb.EmptySet)))
				}
				deletes = append(deletes, ovsdb.Delete(table, key.ID))
			}
		}
		for _, link := range s.links {
			if !d.linkDiffers(link) {
				continue
			}
			change := mutation{set{link.Parent, link.Column}, "delete"}
			if d.want.links[link] > 0 {
				change.function, required[link.Parent] = "insert", true
			}
			members[change] = append(members[change], link.Member)
		}
		for _, link := range s.needs {
			at := set{link.Parent, link.Column}
			needed[at] = append(needed[at], link.Member)
		}
	}
	for change, values := range members {
		clause := ovsdb.Where(change.column, change.function, ovsdb.Set(values...))
		writes = append(writes, ovsdb.Mutate(change.parent.Table.Name, clause, ovsdb.ID(change.parent.ID)))
	}
	for key := range required {
		checks = append(checks, ovsdb.Require(key.Table.Name, ovsdb.ID(key.ID)))
	}
	for at, values := range needed {
		checks = append(checks, ovsdb.Require(at.parent.Table.Name,
			ovsdb.ID(at.parent.ID), ovsdb.Where(at.column, "includes", ovsdb.Set(values...))))
	}
	return slices.Concat(writes, checks, deletes)
}

// record notes that OVN has taken the steps.
func (d diff) record(steps []step) {
	for _, s := range steps {
		for _, key := range s.rows {
			if d.have.rows[key] = d.want.rows[key]; d.want.rows[key] == nil {
				delete(d.have.rows, key)
			}
		}
		for _, link := range s.links {
			if d.have.links[link] = true; d.want.links[link] == 0 {
				delete(d.have.links, link)
			}
		}
	}
}

// String names the step for an operator.
func (s step) String() string {
	switch {
	case s.thing.Kind == render.KindBase:
		return "the group that drops what no rule allows"
	case s.thing.Kind != "":
		return fmt.Sprintf("the %s %s", s.thing.Kind, s.thing.ID)
	case len(s.rows) > 0:
		return fmt.Sprintf("the unwanted %s %s", s.rows[0].Table.Name, s.rows[0].ID)
	}
	return "the unwanted member " + s.links[0].Member.Text()
}
