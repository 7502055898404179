package metrics

// These are the metrics of failover. The last two are read from the database at each scrape.
var (
	Failovers = counter("failovers_total",
		"Failovers that have ended, by outcome: done, incomplete or failed.", "outcome")
	FailoverHeld = gauge("failover_held_hosts",
		"Hosts that this conductor finds down and does not fence, by cause.", "cause")

	FailoverWaiting  = gauge("failover_waiting_servers", "Servers that a failover has left on a host which is down.")
	FailoverDisarmed = gauge("failover_disarmed", "1 while an operator has disarmed failover.")
)
