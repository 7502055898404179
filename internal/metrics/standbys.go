package metrics

// These are read from the database at each scrape.
var (
	Standbys   = gauge("standbys", "Protected servers whose standby is whole, copying, waiting or failed.", "state")
	StandbyLag = gauge("standby_lag_seconds", "The age of the instant that a whole standby holds.", "server", "host")

	LongestStandbyLag = gauge("standby_longest_lag_seconds", "The greatest of those lags, or 0.")
)

// StandbyBytes counts what the hosts have reported to this conductor.
var StandbyBytes = counter("standby_bytes_total", "Bytes sent to standbys.")
