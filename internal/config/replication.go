package config

import "time"

// Replication is the [replication] section.
type Replication struct {
	Interval Duration `toml:"interval"`
}

func defaultReplication() Replication { return Replication{Interval: seconds(5)} }

func (r Replication) validate() error {
	return must(r.Interval.Duration >= 10*time.Millisecond, "replication.interval must be at least 10ms")
}
