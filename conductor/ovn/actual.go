package ovn

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/conductor/ovn/render"
)

const (
	// callTimeout is how long OVN may take over one transaction, and readTimeout over giving all its rows.
	callTimeout = 8 * time.Second
	readTimeout = time.Minute
)

// snapshot is every row of the tables that Ferry writes, whoever made it.
type snapshot map[render.Key]ovsdb.Row

func readSnapshot(ctx context.Context, client ovsdb.Client) (snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var selects []ovsdb.Op
	for _, table := range render.Tables {
		columns := slices.Concat([]string{"_uuid"}, slices.Collect(maps.Keys(table.Blank)), table.Sets)
		if table == render.SwitchPort {
			columns = append(columns, "up")
		}
		selects = append(selects, ovsdb.Select(table.Name, columns))
	}
	results, err := client.Transact(ctx, selects...)
	if err != nil {
		return nil, unreachable(err)
	}
	rows := snapshot{}
	for i, table := range render.Tables {
		for _, row := range results[i].Rows {
			rows[render.Key{Table: table, ID: row["_uuid"].Text()}] = row
		}
	}
	return rows, nil
}

// actual is what OVN has of this cloud's, as last read and since written.
type actual struct {
	rows  map[render.Key]ovsdb.Row
	links map[render.Link]bool
	// guests gives the names of others' ports on each of this cloud's switches and routers.
	guests map[render.Key][]string
}

// ownPart picks this cloud's rows: those that have its mark, an id that it wants, or no mark and a name that it wants.
// The last kind is what an operator leaves who deletes a row and makes it again by hand.
func (s snapshot) ownPart(want *desired, cloudID string) *actual {
	type name struct {
		table *render.Table
		name  ovsdb.Value
	}
	names := map[name]bool{}
	for key, row := range want.rows {
		if key.Table.Named {
			names[name{key.Table, row["name"]}] = true
		}
	}
	have := &actual{rows: map[render.Key]ovsdb.Row{}, links: map[render.Link]bool{}, guests: map[render.Key][]string{}}
	for key, row := range s {
		if want.rows[key] == nil {
			mark := row["external_ids"].Pairs()[render.CloudKey]
			if mark != cloudID && (mark != "" || !names[name{key.Table, row["name"]}]) {
				continue
			}
		}
		have.rows[key] = row
	}
	for key, row := range have.rows {
		for _, column := range key.Table.Sets {
			for _, member := range row[column].Elements() {
				if column == key.Table.Shared {
					if port := (render.Key{Table: portsOf[key.Table], ID: member.Text()}); have.rows[port] == nil {
						have.guests[key] = append(have.guests[key], s[port]["name"].Text())
						continue
					}
				}
				have.links[render.Link{Parent: key, Column: column, Member: member}] = true
			}
		}
	}
	return have
}

var portsOf = map[*render.Table]*render.Table{render.Switch: render.SwitchPort, render.Router: render.RouterPort}

// up tells for each switch port, by its name, whether OVN counts it as up.
func (s snapshot) up() map[string]bool {
	up := map[string]bool{}
	for key, row := range s {
		if key.Table == render.SwitchPort && isUp(row) {
			up[row["name"].Text()] = true
		}
	}
	return up
}

func isUp(port ovsdb.Row) bool { return port["up"].Equal(ovsdb.Bool(true)) }

// driftSince picks the steps that are needed because somebody else has changed OVN.
func (a *actual) driftSince(had *actual, steps []step) []step {
	rows := diff{want: &desired{rows: had.rows}, have: a}
	return slices.DeleteFunc(slices.Clone(steps), func(s step) bool {
		return !slices.ContainsFunc(s.rows, rows.rowDiffers) &&
			!slices.ContainsFunc(s.links, func(link render.Link) bool { return had.links[link] != a.links[link] })
	})
}
