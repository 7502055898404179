package metrics

// The conductor that writes to OVN counts these.
var (
	OVNWrites  = counter("ovn_writes_total", "Transactions that have changed OVN's northbound database.")
	OVNPasses  = counter("ovn_passes_total", "The reconciler's passes: of changes, or full.", "kind", "outcome")
	OVNRepairs = counter("ovn_repairs_total", "Things that had drifted in OVN, and were written again.")
	OVNRefused = gauge("ovn_refused", "Networks, ports, groups and routers that OVN refuses, in whole or in part.")

	OVNLastSuccess = gauge("ovn_last_success_timestamp_seconds", "When the last full comparison with OVN succeeded.")
)

// OVNWaiting is read from the database at each scrape.
var OVNWaiting = gauge("ovn_waiting_changes", "Changes that OVN has not been told of yet.")
