package operation

// StepBlocklist shuts a lost guest out of its volumes in Ceph.
const StepBlocklist = "blocklist"
