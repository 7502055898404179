package wire

// FleetChanged tells a master, or a role that is waiting for a job, to read the database again. The
// job itself never crosses the broker, so an account there cannot run commands.
const FleetChanged Method[None, None] = "fleet_changed"

// ReloadRoster is answered once the master has read the keys again, and cut those that are gone.
const ReloadRoster Method[None, None] = "reload_roster"

// MasterQueue is the queue of one cluster's master.
func MasterQueue(cluster string) string { return "ferry.master." + cluster }
