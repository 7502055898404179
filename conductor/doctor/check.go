package doctor

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// finding is a wire.Finding and the means to repair it, of which at most one is set.
type finding struct {
	wire.Finding
	// write corrects the database.
	write func(tx *gorm.DB) error
	// hostRepair and chore work on the host.
	hostRepair *repairState
	cleanup    *cleanup.Task
	// unrecorded is a guest that its host has to describe before it can be written.
	unrecorded *located
	// copy is the one that is quarantined, in a finding of that kind.
	copy wire.InventoryCopy
}

// The kinds of finding that a repair treats specially. Scripts read the kinds, so none ever changes.
const (
	kindPower      = "power"
	kindQuarantine = "quarantine"
)

// checker gathers the findings of one view.
type checker struct {
	*view
	findings []*finding
	// uses maps each instance directory that some journal knows to the files that are needed in it.
	uses map[string][]string
	// residents maps each host to the idle servers that should have a copy there.
	residents map[string][]string
}

func check(v *view) *checker {
	j := &checker{view: v, uses: map[string][]string{}, residents: map[string][]string{}}
	j.unrecorded()
	for server := range j.idle() {
		for _, at := range slices.CompactFunc(j.expectedCopies(server), func(a, b expectedCopy) bool {
			return a.host == b.host
		}) {
			j.residents[at.host] = append(j.residents[at.host], server.ID)
		}
	}
	for _, host := range v.hosts {
		for _, c := range host.Copies {
			j.uses[c.Dir] = append(j.uses[c.Dir], c.Uses...)
		}
	}
	j.operations()
	j.ledger()
	for i := range v.hosts {
		if host := &v.hosts[i]; host.unreachable != nil {
			j.problem("host", host.Name, "", "cannot be examined: %v", host.unreachable).advise("start its agent")
		} else {
			j.copies(host)
			j.domains(host)
			j.files(host)
			j.setup(host)
		}
	}
	return j
}

func (j *checker) sorted() []*finding {
	slices.SortStableFunc(j.findings, func(a, b *finding) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ServerID, b.ServerID))
	})
	return j.findings
}

func (j *checker) note(kind, host, serverID, format string, args ...any) *finding {
	f := &finding{Finding: wire.Finding{Kind: kind, Host: host, ServerID: serverID, Detail: fmt.Sprintf(format, args...)}}
	j.findings = append(j.findings, f)
	return f
}

func (j *checker) problem(kind, host, serverID, format string, args ...any) *finding {
	f := j.note(kind, host, serverID, format, args...)
	f.Problem = true
	return f
}

func (f *finding) advise(remedy string) { f.Remedy = remedy }

func (f *finding) repairBy(remedy string) *finding {
	f.Remedy, f.Repairable = remedy, true
	return f
}

// idle lists the servers that can be judged.
func (j *checker) idle() iter.Seq[serverdb.Server] {
	return func(yield func(serverdb.Server) bool) {
		for id, server := range j.servers {
			if !j.busy[id] && !yield(server) {
				return
			}
		}
	}
}

func (j *checker) operations() {
	for _, step := range j.open {
		if step.Waiting != nil && step.Waiting.Kind != fault.Conflict { // a place in a queue is no trouble
			j.problem("waiting", step.Host, step.Subject, "its %s is held up at %s: %s", step.Kind, step.Name, step.Waiting)
		} else {
			j.note("busy", step.Host, step.Subject, "was not examined: its %s is at %s", step.Kind, step.Name)
		}
	}
	for server := range j.idle() {
		if server.OperationID != 0 || server.TaskState != cloud.NoTask {
			j.problem("task", server.Host, server.ID, "shows the task %q, but no operation is under way", server.TaskState).
				repairBy("clear the task").write = func(tx *gorm.DB) error { return admission.Release(tx, server) }
		}
	}
}

func (j *checker) ledger() {
	type key struct{ serverID, host string }
	due := map[key]cloud.Resources{}
	for server := range j.idle() {
		for _, at := range j.expectedCopies(server) {
			due[key{server.ID, at.host}] = due[key{server.ID, at.host}].Max(at.holds)
		}
	}
	restate := func(k key, holds cloud.Resources, format string, args ...any) {
		j.problem("claim", k.host, k.serverID, format, args...).
			repairBy("correct the ledger").write = func(tx *gorm.DB) error {
			return ledger.Set(tx, ledger.Claim{ServerID: k.serverID, Host: k.host, Holds: holds})
		}
	}
	for _, claim := range j.claims {
		k := key{claim.ServerID, claim.Host}
		if holds := due[k]; !j.busy[k.serverID] && holds != claim.Holds {
			restate(k, holds, "is charged %s, but holds %s", describeResources(claim.Holds), describeResources(holds))
		}
		delete(due, k)
	}
	for k, holds := range due {
		restate(k, holds, "is charged nothing, but holds %s", describeResources(holds))
	}
}

func describeResources(r cloud.Resources) string {
	if r == (cloud.Resources{}) {
		return "nothing"
	}
	return fmt.Sprintf("%d %s, %d %s and %d %s", r.VCPUs, cloud.CPU, r.RAMMiB, cloud.RAM, r.DiskGiB, cloud.Disk)
}
