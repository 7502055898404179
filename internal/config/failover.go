package config

import "errors"

// Failover is the [failover] section.
type Failover struct {
	Enabled          bool     `toml:"enabled"`
	MaxLag           Duration `toml:"max_lag"`
	MaxSilentPercent int      `toml:"max_silent_percent"`
}

func defaultFailover() Failover { return Failover{MaxLag: seconds(60), MaxSilentPercent: 30} }

func (f Failover) validate() error {
	return errors.Join(
		positive("failover.max_lag", f.MaxLag.Seconds()),
		must(f.MaxSilentPercent >= 0 && f.MaxSilentPercent <= 100, "failover.max_silent_percent must be from 0 to 100"),
	)
}
