package cloud

// Consistency says in what state a snapshot has the guest's filesystems. The values are stored.
type Consistency string

const (
	// FrozenByAgent means that the guest agent had flushed and frozen them.
	FrozenByAgent Consistency = "frozen"
	// AsAfterCrash means that they are as a power cut would have left them.
	AsAfterCrash Consistency = "crash"
	// GuestStopped means that the guest was off.
	GuestStopped Consistency = "stopped"
)

// The actions on a server's snapshots.
const (
	ActionSnapshot       Action = "createSnapshot"
	ActionRollback       Action = "rollbackSnapshot"
	ActionDeleteSnapshot Action = "deleteSnapshot"
)

// The task states of those actions.
const (
	Snapshotting TaskState = "snapshotting"
	RollingBack  TaskState = "rolling_back"
)
