package doctor

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/build"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

func (h *hostView) copyOf(serverID, copyID string) (wire.InventoryCopy, bool) {
	at := slices.IndexFunc(h.Copies, func(c wire.InventoryCopy) bool {
		return c.ServerID == serverID && c.Copy == copyID
	})
	if at < 0 {
		return wire.InventoryCopy{}, false
	}
	return h.Copies[at], true
}

func (h *hostView) domainOf(serverID string) wire.InventoryDomain {
	at := slices.IndexFunc(h.Domains, func(d wire.InventoryDomain) bool { return d.ID == serverID })
	if at >= 0 {
		return h.Domains[at]
	}
	return wire.InventoryDomain{}
}

// copies holds the journal against the database, both ways.
func (j *checker) copies(host *hostView) {
	for _, id := range j.residents[host.Name] {
		for _, at := range j.expectedCopies(j.servers[id]) {
			if at.host == host.Name {
				j.expected(host, j.servers[id], at)
			}
		}
	}
	for _, c := range host.Copies {
		server, known := j.servers[c.ServerID]
		domain, path := host.domainOf(c.ServerID), filepath.Join(host.Path, c.Dir)
		switch {
		case j.busy[c.ServerID],
			slices.ContainsFunc(j.expectedCopies(server), func(at expectedCopy) bool {
				return at.host == host.Name && at.copy == c.Copy && !c.Quarantined
			}):
		case !known:
			j.problem("copy", host.Name, c.ServerID, "has a disk in %s, but the database has no such server", path).
				advise("it is left alone until every host answers, and exactly one has a copy of it that is whole and not sealed")
		case !c.Quarantined && !c.Arriving && !j.hasOwnCopy(server):
			j.problem("copy", host.Name, c.ServerID, "has copy %s in %s, which the database does not know of", c.Copy, path).
				advise("it is left alone until the server's own copy is found, since it may be the guest")
		case domain.Running && domain.Copy == c.Copy:
			j.problem("copy", host.Name, c.ServerID, "runs on copy %s, which is not the server's", c.Copy).
				advise("find out which copy has the data, and shut the other down with virsh")
		case c.Quarantined:
			f := j.note(kindQuarantine, host.Name, c.ServerID,
				"has a quarantined disk in %s, which may hold writes that the guest lacks", path)
			f.copy, f.Remedy = c, "save what is wanted of it, then run `ferry doctor --discard "+c.ServerID+"`"
		default:
			j.problem("copy", host.Name, c.ServerID, "has copy %s in %s, which the database does not know of", c.Copy, path).
				repairBy("quarantine it").cleanup = &cleanup.Task{
				Host: host.Name, RetireArgs: wire.RetireArgs{DiscardArgs: j.discardArgs(host.Name, c), Keep: wire.KeepAlways},
			}
		}
	}
}

// discardArgs spares a directory that another host's journal knows too.
func (v *view) discardArgs(host string, c wire.InventoryCopy) wire.DiscardArgs {
	shared := slices.ContainsFunc(v.hosts, func(other hostView) bool {
		return other.Name != host &&
			slices.ContainsFunc(other.Copies, func(o wire.InventoryCopy) bool { return o.Dir == c.Dir })
	})
	return wire.DiscardArgs{CopyRef: wire.CopyRef{Copy: c.Copy}, Shared: shared}
}

func (j *checker) expected(host *hostView, server serverdb.Server, at expectedCopy) {
	c, has := host.copyOf(server.ID, at.copy)
	domain := host.domainOf(server.ID)
	problem := func(kind, format string, args ...any) *finding {
		return j.problem(kind, host.Name, server.ID, format, args...)
	}
	remedy := "restore the files from a backup, or revert the move if there is one"
	if !at.home {
		remedy = "the move can be confirmed, but not reverted"
	}
	_, undecided := j.undecided[server.ID]
	switch {
	case !has:
		f := problem("copy", "should have copy %s here, but the journal has none", at.copy)
		if f.advise(remedy); at.home {
			j.checkMisplaced(server, f)
		}
	case c.Damage != "":
		problem("disk", "could not boot from copy %s: %s", at.copy, c.Damage).advise(remedy)
	case !at.home && domain.Running && domain.Copy == at.copy:
		problem("domain", "runs on the copy that is kept for a revert").advise("shut that domain down with virsh")
	case !at.home:
	case c.Sealed:
		f := problem("copy", "has its own copy sealed, so it cannot start")
		f.advise("find out whether another copy is the guest")
		j.checkMisplaced(server, f)
	case domain.Copy != at.copy && !domain.Running:
		problem("domain", "has no domain on copy %s", at.copy).
			repairBy("define it again").hostRepair = &repairState{Host: host.Name, Copy: at.copy, Define: true}
	case domain.Running != server.Running:
		problem(kindPower, "is shown as %s, but its guest is %s",
			server.Status(), map[bool]string{true: "running", false: "off"}[domain.Running]).
			repairBy("record the guest's real state")
	case c.Layered && !undecided:
		f := j.note("layers", host.Name, server.ID, "has a disk of several layers, which is whole but slower")
		if server.VMState == cloud.Suspended { // its saved memory names the layers
			f.advise("resume it, and repair then")
		} else {
			f.repairBy("merge them").hostRepair = &repairState{Host: host.Name, Copy: at.copy}
		}
	}
}

func (j *checker) domains(host *hostView) {
	for _, domain := range host.Domains {
		if domain.Copy == "" {
			j.note("foreign", host.Name, "", "the domain %s is not Ferry's; it is left alone, and counts against the host",
				domain.ID)
		} else if _, known := host.copyOf(domain.ID, domain.Copy); !known && !j.busy[domain.ID] {
			j.problem("domain", host.Name, domain.ID, "has a domain on copy %s, which the journal does not know",
				domain.Copy).
				advise("it is left alone; remove it with virsh if it is not wanted")
		}
	}
}

// files asks every journal about a directory, since hosts may share them.
func (j *checker) files(host *hostView) {
	for _, entry := range host.Entries {
		path := filepath.Join(host.Path, entry.Name)
		serverID, _, _ := strings.Cut(entry.Name, ".")
		uses, known := j.uses[entry.Name]
		switch {
		case j.busy[serverID]:
		case !known && uuid.Validate(serverID) == nil && len(entry.Disks) > 0:
			advice := "they are left alone; remove them if they are not wanted"
			if slices.ContainsFunc(j.hosts, func(other hostView) bool { return other.unreachable != nil }) {
				advice = "do not remove them: a host that could not be examined may share the directory, and be using them"
			}
			j.problem("file", host.Name, serverID, "has disks in %s, which no journal knows", path).advise(advice)
		case !known:
			j.note("foreign", host.Name, "", "%s is not Ferry's, and is left alone", path)
		case slices.ContainsFunc(host.Copies, func(c wire.InventoryCopy) bool {
			return c.Dir == entry.Name && c.Damage == ""
		}):
			j.leftovers(host, serverID, entry, uses)
		}
	}
}

func (j *checker) leftovers(host *hostView, serverID string, entry wire.InventoryEntry, uses []string) {
	for _, name := range entry.Foreign {
		j.note("foreign", host.Name, "", "%s is not Ferry's, and is left alone", filepath.Join(host.Path, entry.Name, name))
	}
	unused := slices.DeleteFunc(slices.Clone(entry.Disks), func(name string) bool { return slices.Contains(uses, name) })
	if len(unused) == 0 {
		return
	}
	f := j.problem("file", host.Name, serverID, "has files in %s that no copy uses: %s",
		filepath.Join(host.Path, entry.Name), strings.Join(unused, ", "))
	expected := j.expectedCopies(j.servers[serverID])
	if len(expected) == 1 && expected[0].host == host.Name {
		if own, _ := host.copyOf(serverID, expected[0].copy); own.Dir == entry.Name {
			f.repairBy("delete them").hostRepair = &repairState{Host: host.Name, Copy: own.Copy}
		}
	}
}

// setup passes on what a host's agent has found wrong with the host itself. Only an operator can mend that.
func (j *checker) setup(host *hostView) {
	if version := host.Facts.AgentVersion; version != build.Version() {
		j.note("version", host.Name, "", "runs an agent of another release (%s) than the conductor (%s)",
			cmp.Or(version, "schema 7 or earlier"), build.Version()).
			advise("upgrade the host, so that it can be given every kind of task")
	}
	for _, found := range host.Findings {
		f := j.note("setup", host.Name, "", "%s", found.Detail)
		f.Problem, f.Remedy = found.Problem, found.Remedy
	}
}
