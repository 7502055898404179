package cloud

import "cmp"

// VMState is a server's stable state, in Nova's words.
type VMState string

// The stable states.
const (
	Building  VMState = "building"
	Active    VMState = "active"
	Stopped   VMState = "stopped"
	Paused    VMState = "paused"
	Suspended VMState = "suspended"
	Resized   VMState = "resized"
	Errored   VMState = "error"
	Deleted   VMState = "deleted"
	Rescued   VMState = "rescued"
	// A Shelved server still has its copy and its claim. A ShelvedOffloaded one has neither, and no host.
	Shelved          VMState = "shelved"
	ShelvedOffloaded VMState = "shelved_offloaded"
)

// IsShelved reports whether the server's disks are kept as images, whether or not it has been offloaded.
func (s VMState) IsShelved() bool { return s == Shelved || s == ShelvedOffloaded }

// TaskState is what is being done to a server, in Nova's words.
type TaskState string

// The task states.
const (
	NoTask          TaskState = ""
	Scheduling      TaskState = "scheduling"
	Spawning        TaskState = "spawning"
	PoweringOff     TaskState = "powering-off"
	PoweringOn      TaskState = "powering-on"
	Rebooting       TaskState = "rebooting"
	RebootingHard   TaskState = "rebooting_hard"
	Pausing         TaskState = "pausing"
	Unpausing       TaskState = "unpausing"
	Suspending      TaskState = "suspending"
	Resuming        TaskState = "resuming"
	ResizePrep      TaskState = "resize_prep"
	ResizeMigrating TaskState = "resize_migrating"
	ResizeFinish    TaskState = "resize_finish"
	ResizeReverting TaskState = "resize_reverting"
	LiveMigrating   TaskState = "migrating"
	Rebuilding      TaskState = "rebuilding"
	Rescuing        TaskState = "rescuing"
	Unrescuing      TaskState = "unrescuing"
	Shelving        TaskState = "shelving"
	ShelvingUpload  TaskState = "shelving_image_uploading"
	ShelvingOffload TaskState = "shelving_offloading"
	Unshelving      TaskState = "unshelving"
	Deleting        TaskState = "deleting"
)

// Status is the status that the API shows for a VM state and a task state.
func Status(vm VMState, task TaskState) string {
	return cmp.Or(statusDuring[task], statusOf[vm])
}

// StatesOf is the reverse of Status. A server has the status if its task state is one of tasks. It also has
// it if its VM state is vm and its task state is not one of overriding.
func StatesOf(status string) (vm VMState, tasks, overriding []TaskState) {
	for state, shown := range statusOf {
		if shown == status {
			vm = state
		}
	}
	for task, shown := range statusDuring {
		overriding = append(overriding, task)
		if shown == status {
			tasks = append(tasks, task)
		}
	}
	return vm, tasks, overriding
}

var statusDuring = map[TaskState]string{
	ResizePrep: "RESIZE", ResizeMigrating: "RESIZE", ResizeFinish: "RESIZE", ResizeReverting: "REVERT_RESIZE",
	Rebuilding: "REBUILD", Rebooting: "REBOOT", RebootingHard: "HARD_REBOOT", LiveMigrating: "MIGRATING",
}

var statusOf = map[VMState]string{
	Building: "BUILD", Active: "ACTIVE", Stopped: "SHUTOFF", Paused: "PAUSED", Suspended: "SUSPENDED",
	Resized: "VERIFY_RESIZE", Errored: "ERROR", Deleted: "DELETED",
	Rescued: "RESCUE", Shelved: "SHELVED", ShelvedOffloaded: "SHELVED_OFFLOADED",
}

// MoveKind says whether a move is a resize, a cold or a live migration, or an evacuation.
type MoveKind string

// The kinds of move, as Nova's migration_type names them.
const (
	Resize        MoveKind = "resize"
	Migration     MoveKind = "migration"
	LiveMigration MoveKind = "live-migration"
	Evacuation    MoveKind = "evacuation"
)

// MoveStatus is a move's state, in the words of Nova's migration records.
type MoveStatus string

// The states of a move.
const (
	PreMigrating  MoveStatus = "pre-migrating"
	Migrating     MoveStatus = "migrating"
	PostMigrating MoveStatus = "post-migrating"
	MoveFinished  MoveStatus = "finished"
	Confirming    MoveStatus = "confirming"
	Confirmed     MoveStatus = "confirmed"
	Reverting     MoveStatus = "reverting"
	Reverted      MoveStatus = "reverted"
	MoveDone      MoveStatus = "done" // an evacuation needs no confirm
	MoveFailed    MoveStatus = "error"
	MoveCancelled MoveStatus = "cancelled"
)

// A live migration goes through these states, with PostMigrating before the last.
const (
	LiveQueued    MoveStatus = "queued"
	LivePreparing MoveStatus = "preparing"
	LiveRunning   MoveStatus = "running"
	LiveCompleted MoveStatus = "completed"
)

// An owner gives a server these tags to forbid a kind of migration.
const (
	NoLiveMigration = "no-live-migration"
	NoColdMigration = "no-cold-migration"
)

// LiveResizeKey is the metadata by which an owner has a plain resize made live where it can be.
const LiveResizeKey = "ferry:live_resize"

// Action names something done to a server, as Nova's instance actions do.
type Action string

// The actions.
const (
	ActionCreate      Action = "create"
	ActionDelete      Action = "delete"
	ActionStart       Action = "start"
	ActionStop        Action = "stop"
	ActionReboot      Action = "reboot"
	ActionPause       Action = "pause"
	ActionUnpause     Action = "unpause"
	ActionSuspend     Action = "suspend"
	ActionResume      Action = "resume"
	ActionLock        Action = "lock"
	ActionUnlock      Action = "unlock"
	ActionReset       Action = "resetState"
	ActionResize      Action = "resize"
	ActionMigrate     Action = "migrate"
	ActionLiveMigrate Action = "live-migration"
	ActionConfirm     Action = "confirmResize"
	ActionRevert      Action = "revertResize"
	ActionAdopt       Action = "adopt"
	ActionEvacuate    Action = "evacuate"
	ActionRepair      Action = "repair"
	ActionRebuild     Action = "rebuild"
	ActionRestoreOver Action = "restoreBackup"
	ActionRescue      Action = "rescue"
	ActionUnrescue    Action = "unrescue"
	ActionShelve      Action = "shelve"
	ActionOffload     Action = "shelveOffload"
	ActionUnshelve    Action = "unshelve"
)

// Locker is who has locked a server.
type Locker string

// The lockers.
const (
	LockedByOwner Locker = "owner"
	LockedByAdmin Locker = "admin"
)

// PowerState returns Active for a server whose guest is running, and Stopped otherwise.
func PowerState(running bool) VMState {
	if running {
		return Active
	}
	return Stopped
}

// MovesUnderWay lists the statuses of a move whose guest has not yet arrived. MovesEnded lists the final
// ones.
var (
	MovesUnderWay = []MoveStatus{PreMigrating, Migrating, PostMigrating, LiveQueued, LivePreparing, LiveRunning}
	MovesEnded    = []MoveStatus{Confirmed, Reverted, MoveDone, LiveCompleted, MoveFailed, MoveCancelled}
)
