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
	"github.com/ferry/ferry/internal/cloud/vm"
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

// copies compares the host's journal with the database, in both directions.
func (chk *checker) copies(host *hostView) {
	for _, id := range chk.serversByHost[host.Name] {
		for _, at := range chk.expectedCopies(chk.servers[id]) {
			if at.host == host.Name {
				chk.expected(host, chk.servers[id], at)
			}
		}
	}
	for _, c := range host.Copies {
		server, known := chk.servers[c.ServerID]
		domain, path := host.domainOf(c.ServerID), filepath.Join(host.Path, c.Dir)
		switch {
		case chk.busy[c.ServerID],
			slices.ContainsFunc(chk.expectedCopies(server), func(at expectedCopy) bool {
				return at.host == host.Name && at.copy == c.Copy && !c.Quarantined
			}):
		case !known:
			chk.problem("copy", host.Name, c.ServerID, "has a disk in %s, but the database has no such server", path).
				advise("it is left alone until every host answers, and exactly one has a copy of it that is whole and not sealed")
		case !c.Quarantined && !c.Arriving && !chk.hasOwnCopy(server):
			chk.problem("copy", host.Name, c.ServerID,
				"has copy %s in %s, which the database does not know of", c.Copy, path).
				advise("it is left alone until the server's own copy is found, since it may be the guest")
		case domain.Running && domain.Copy == c.Copy && c.Live && c.Arriving && !c.Sealed:
			chk.problem("copy", host.Name, c.ServerID, "is arriving on copy %s, which the database does not know of", c.Copy).
				advise("repair again once that live migration has ended")
		case domain.Running && domain.Copy == c.Copy && (!c.Live || !c.Sealed):
			chk.problem("copy", host.Name, c.ServerID, "runs on copy %s, which is not the server's", c.Copy).
				advise("find out which copy has the data, and shut the other down with virsh")
		case c.Quarantined:
			f := chk.note(kindQuarantine, host.Name, c.ServerID,
				"has a quarantined disk in %s, which may hold writes that the guest lacks%s", path, chk.localVolumesIn(c))
			f.copy, f.Remedy = c, "save what is wanted of it, then run `ferry doctor --discard "+c.ServerID+"`"
		default:
			chk.problem("copy", host.Name, c.ServerID,
				"has copy %s in %s, which the database does not know of", c.Copy, path).
				repairBy("quarantine it").cleanup = &cleanup.Task{
				Host: host.Name, RetireArgs: wire.RetireArgs{DiscardArgs: chk.discardArgs(host.Name, c), Keep: wire.KeepAlways},
			}
		}
	}
}

// discardArgs keeps the copy's files if another host's journal knows the same directory.
func (v *view) discardArgs(host string, c wire.InventoryCopy) wire.DiscardArgs {
	shared := slices.ContainsFunc(v.hosts, func(other hostView) bool {
		return other.Name != host &&
			slices.ContainsFunc(other.Copies, func(o wire.InventoryCopy) bool { return o.Dir == c.Dir })
	})
	return wire.DiscardArgs{CopyRef: wire.CopyRef{Copy: c.Copy}, Shared: shared}
}

func (chk *checker) expected(host *hostView, server serverdb.Server, at expectedCopy) {
	c, has := host.copyOf(server.ID, at.copy)
	domain := host.domainOf(server.ID)
	problem := func(kind, format string, args ...any) *finding {
		return chk.problem(kind, host.Name, server.ID, format, args...)
	}
	remedy := "restore the files from a backup, or revert the move if there is one"
	if !at.guest {
		remedy = "the move can be confirmed, but not reverted"
	}
	_, undecided := chk.undecided[server.ID]
	if has && at.guest && c.Damage == "" {
		chk.checkSnapshots(host, server, c)
		chk.checkInterfaces(host, server.ID, c)
	}
	switch {
	case !has:
		f := problem("copy", "should have copy %s here, but the journal has none", at.copy)
		f.advise(remedy)
		if at.guest {
			chk.checkMisplaced(server, f)
		}
	case c.Damage != "":
		problem("disk", "could not boot from copy %s: %s", at.copy, c.Damage).advise(remedy)
	case !at.guest && domain.Running && domain.Copy == at.copy:
		problem("domain", "runs on the copy that is kept for a revert").advise("shut that domain down with virsh")
	case !at.guest:
	case server.VMState == cloud.Shelved && c.Sealed:
	case server.VMState == cloud.Shelved && domain.Running, c.Rescued != (server.VMState == cloud.Rescued) && !c.Sealed:
		problem("state", "is shown as %s, but its guest boots from %s", server.Status(),
			map[bool]string{true: "a rescue disk", false: "its own disk"}[c.Rescued]).
			repairBy("record the guest's real state").write = recordState(server.ID, c, domain.Running)
	case c.Sealed:
		f := problem("copy", "has its own copy sealed, so it cannot start")
		f.advise("find out whether another copy is the guest")
		chk.checkMisplaced(server, f)
	case domain.Copy != at.copy && !domain.Running:
		problem("domain", "has no domain on copy %s", at.copy).
			repairBy("define it again").hostRepair = &repairState{Host: host.Name, Copy: at.copy, Define: true}
	case domain.Running != server.Running:
		problem(kindPower, "is shown as %s, but its guest is %s",
			server.Status(), map[bool]string{true: "running", false: "off"}[domain.Running]).
			repairBy("record the guest's real state")
	case !domain.Size.Within(vm.Compute{VCPUs: at.holds.VCPUs, RAMMiB: at.holds.RAMMiB}):
		problem("size", "runs with %s, which is more than it is charged", domain.Size).
			advise("stop and start it, or take back with virsh what was added outside Ferry")
	case c.Layered && !undecided:
		f := chk.note("layers", host.Name, server.ID, "has a disk of several layers, which is whole but slower")
		switch server.VMState {
		case cloud.Rescued:
			f.advise("unrescue it, and repair then")
		case cloud.Suspended:
			// The saved memory refers to the layers, so they cannot be merged yet.
			f.advise("resume it, and repair then")
		default:
			f.repairBy("merge them").hostRepair = &repairState{Host: host.Name, Copy: at.copy}
		}
	}
}

func (chk *checker) domains(host *hostView) {
	for _, domain := range host.Domains {
		if domain.Copy == "" {
			chk.note("foreign", host.Name, "", "the domain %s is not Ferry's; it is left alone, and counts against the host",
				domain.ID)
			continue
		}
		_, known := host.copyOf(domain.ID, domain.Copy)
		if !known && !chk.busy[domain.ID] {
			chk.problem("domain", host.Name, domain.ID, "has a domain on copy %s, which the journal does not know",
				domain.Copy).
				advise("it is left alone; remove it with virsh if it is not wanted")
		}
	}
}

// files checks the host's instance directories against every host's journal, since hosts may share them.
func (chk *checker) files(host *hostView) {
	for _, entry := range host.Entries {
		path := filepath.Join(host.Path, entry.Name)
		serverID, _, _ := strings.Cut(entry.Name, ".")
		uses, known := chk.uses[entry.Name]
		switch {
		case chk.busy[serverID]:
		case !known && uuid.Validate(serverID) == nil && len(entry.Disks) > 0:
			advice := "they are left alone; remove them if they are not wanted"
			if slices.ContainsFunc(chk.hosts, func(other hostView) bool { return other.unreachable != nil }) {
				advice = "do not remove them: a host that could not be examined may share the directory, and be using them"
			}
			chk.problem("file", host.Name, serverID, "has disks in %s, which no journal knows", path).advise(advice)
		case !known:
			chk.note("foreign", host.Name, "", "%s is not Ferry's, and is left alone", path)
		case slices.ContainsFunc(host.Copies, func(c wire.InventoryCopy) bool {
			return c.Dir == entry.Name && c.Damage == ""
		}):
			chk.unusedFiles(host, serverID, entry, uses)
		}
	}
}

func (chk *checker) unusedFiles(host *hostView, serverID string, entry wire.InventoryEntry, uses []string) {
	for _, name := range entry.Foreign {
		chk.note("foreign", host.Name, "", "%s is not Ferry's, and is left alone",
			filepath.Join(host.Path, entry.Name, name))
	}
	unused := slices.DeleteFunc(slices.Clone(entry.Disks), func(name string) bool { return slices.Contains(uses, name) })
	if len(unused) == 0 {
		return
	}
	f := chk.problem("file", host.Name, serverID, "has files in %s that no copy uses: %s",
		filepath.Join(host.Path, entry.Name), strings.Join(unused, ", "))
	expected := chk.expectedCopies(chk.servers[serverID])
	if len(expected) == 1 && expected[0].host == host.Name {
		if own, _ := host.copyOf(serverID, expected[0].copy); own.Dir == entry.Name {
			f.repairBy("delete them").hostRepair = &repairState{Host: host.Name, Copy: own.Copy}
		}
	}
}

// setup passes on what an agent has found wrong with its host. Only an operator can repair that.
func (chk *checker) setup(host *hostView) {
	if version := host.Facts.AgentVersion; version != build.Version() {
		chk.note("version", host.Name, "", "runs an agent of another release (%s) than the conductor (%s)",
			cmp.Or(version, "schema 7 or earlier"), build.Version()).
			advise("upgrade the host, so that it can be given every kind of task")
	}
	for _, found := range host.Findings {
		f := chk.note("setup", host.Name, "", "%s", found.Detail)
		f.Problem, f.Remedy = found.Problem, found.Remedy
	}
}
