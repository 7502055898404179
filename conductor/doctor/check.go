package doctor

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// finding is a wire.Finding together with the means to repair it. At most one means is set.
type finding struct {
	wire.Finding
	// write corrects the database.
	write func(tx *gorm.DB) error
	// hostRepair and cleanup are carried out on the host.
	hostRepair *repairState
	cleanup    *cleanup.Task
	// unrecorded is a guest that the database lacks. Its host must describe it before it can be recorded.
	unrecorded *hostCopy
	// relocated is the guest that write records, if that may have been rebuilt since.
	relocated *hostCopy
	// copy is the quarantined copy or the unknown standby, which may be discarded.
	copy wire.InventoryCopy
	// change corrects the row of a volume, and changeGuest that of its server too. Each is given them locked.
	change      func(*gorm.DB, *volumedb.Volume) error
	changeGuest func(*gorm.DB, *serverdb.Server, *volumedb.Volume) error
	// stray is a volume's data that no row names. It may be discarded if strayIsSpare, and discard says that it is to be.
	stray                 *volumedb.Location
	strayIsSpare, discard bool
}

// The kinds of finding that a repair treats specially. Scripts read the kinds, so none ever changes.
const (
	kindPower      = "power"
	kindQuarantine = "quarantine"
	kindStandby    = "standby"
)

// checker gathers the findings of one view.
type checker struct {
	*view
	findings []*finding
	// uses maps each instance directory that some journal knows to the files that are needed in it.
	uses map[string][]string
	// residents maps each host to the idle servers that should have a copy there.
	serversByHost map[string][]string
}

func check(v *view, volumes *volume.Service) *checker {
	chk := &checker{view: v, uses: map[string][]string{}, serversByHost: map[string][]string{}}
	chk.unrecorded()
	for server := range chk.idle() {
		sameHost := func(a, b expectedCopy) bool { return a.host == b.host }
		for _, at := range slices.CompactFunc(chk.expectedCopies(server), sameHost) {
			chk.serversByHost[at.host] = append(chk.serversByHost[at.host], server.ID)
		}
	}
	for _, dir := range v.standbyDirs() {
		chk.uses[dir] = nil
	}
	for _, host := range v.hosts {
		for _, c := range slices.Concat(host.Copies, host.volumes) {
			chk.uses[c.Dir] = append(chk.uses[c.Dir], c.Uses...)
		}
	}
	chk.operations()
	chk.ledger()
	chk.shelves()
	for i := range v.hosts {
		if host := &v.hosts[i]; host.unreachable != nil {
			chk.problem("host", host.Name, "", "cannot be examined: %v", host.unreachable).advise("start its agent")
		} else {
			chk.copies(host)
			chk.checkStandbys(host)
			chk.domains(host)
			chk.files(host)
			chk.setup(host)
		}
	}
	chk.checkVolumes(volumes)
	return chk
}

func (chk *checker) sorted() []*finding {
	slices.SortStableFunc(chk.findings, func(a, b *finding) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ServerID, b.ServerID),
			cmp.Compare(a.VolumeID, b.VolumeID))
	})
	return chk.findings
}

func (chk *checker) note(kind, host, serverID, format string, args ...any) *finding {
	f := &finding{Finding: wire.Finding{Kind: kind, Host: host, ServerID: serverID, Detail: fmt.Sprintf(format, args...)}}
	chk.findings = append(chk.findings, f)
	return f
}

func (chk *checker) problem(kind, host, serverID, format string, args ...any) *finding {
	f := chk.note(kind, host, serverID, format, args...)
	f.Problem = true
	return f
}

func (f *finding) advise(remedy string) { f.Remedy = remedy }

func (f *finding) repairBy(remedy string) *finding {
	f.Remedy, f.Repairable = remedy, true
	return f
}

// idle lists the servers that did not change while the view was read, and so can be checked.
func (chk *checker) idle() iter.Seq[serverdb.Server] {
	return func(yield func(serverdb.Server) bool) {
		for id, server := range chk.servers {
			if !chk.busy[id] && !yield(server) {
				return
			}
		}
	}
}

func (chk *checker) operations() {
	for _, step := range chk.open {
		// A Conflict only means that the step is queued, which is not a problem.
		if step.Waiting != nil && step.Waiting.Kind != fault.Conflict {
			chk.problem("waiting", step.Host, step.Subject, "its %s is held up at %s: %s", step.Kind, step.Name, step.Waiting)
		} else {
			chk.note("busy", step.Host, step.Subject, "was not examined: its %s is at %s", step.Kind, step.Name)
		}
	}
	for server := range chk.idle() {
		if server.OperationID != 0 || server.TaskState != cloud.NoTask {
			chk.problem("task", server.Host, server.ID, "shows the task %q, but no operation is under way", server.TaskState).
				repairBy("clear the task").write = func(tx *gorm.DB) error { return admission.Release(tx, server) }
		}
	}
}

func (chk *checker) ledger() {
	type key struct{ serverID, host string }
	due := map[key]cloud.Resources{}
	for server := range chk.idle() {
		for _, at := range chk.expectedCopies(server) {
			due[key{server.ID, at.host}] = due[key{server.ID, at.host}].Max(at.holds)
		}
	}
	reportWrongClaim := func(k key, holds cloud.Resources, format string, args ...any) {
		chk.problem("claim", k.host, k.serverID, format, args...).
			repairBy("correct the ledger").write = func(tx *gorm.DB) error {
			return ledger.Set(tx, ledger.Claim{ServerID: k.serverID, Host: k.host, Holds: holds})
		}
	}
	for _, claim := range chk.claims {
		k := key{claim.ServerID, claim.Host}
		holds := due[k]
		if !chk.busy[k.serverID] && holds != claim.Holds {
			reportWrongClaim(k, holds, "is charged %s, but holds %s",
				describeResources(claim.Holds), describeResources(holds))
		}
		delete(due, k)
	}
	for k, holds := range due {
		reportWrongClaim(k, holds, "is charged nothing, but holds %s", describeResources(holds))
	}
}

func describeResources(r cloud.Resources) string {
	if r == (cloud.Resources{}) {
		return "nothing"
	}
	return fmt.Sprintf("%d %s, %d %s and %d %s", r.VCPUs, cloud.CPU, r.RAMMiB, cloud.RAM, r.DiskGiB, cloud.Disk)
}
