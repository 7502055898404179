package config

import (
	"errors"
	"time"
)

// Replication is the [replication] section.
type Replication struct {
	Interval     Duration `toml:"interval"`
	RebuildAfter Duration `toml:"rebuild_after"`
	LagWarning   Duration `toml:"lag_warning"`
}

func defaultReplication() Replication {
	return Replication{Interval: seconds(5), RebuildAfter: seconds(900), LagWarning: seconds(60)}
}

func (r Replication) validate() error {
	return errors.Join(
		must(r.Interval.Duration >= 10*time.Millisecond, "replication.interval must be at least 10ms"),
		must(r.RebuildAfter.Duration >= 0, "replication.rebuild_after must not be negative"),
		must(r.LagWarning.Duration > 0, "replication.lag_warning must be more than 0"),
	)
}
