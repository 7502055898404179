package config

import (
	"errors"
	"path/filepath"
	"time"
)

// Fencing is the [fencing] section.
type Fencing struct {
	DevicesPath   string   `toml:"devices_path"`
	AgentsPath    string   `toml:"agents_path"`
	Timeout       Duration `toml:"timeout"`
	CheckInterval Duration `toml:"check_interval"`
}

func defaultFencing() Fencing {
	return Fencing{
		DevicesPath: "/etc/ferry/fence.d", AgentsPath: "/usr/sbin", Timeout: seconds(60), CheckInterval: seconds(3600),
	}
}

func (f Fencing) validate() error {
	return errors.Join(
		must(filepath.IsAbs(f.DevicesPath), "fencing.devices_path must be an absolute path"),
		must(filepath.IsAbs(f.AgentsPath), "fencing.agents_path must be an absolute path"),
		positive("fencing.timeout", f.Timeout.Seconds()),
		must(f.CheckInterval.Duration == 0 || f.CheckInterval.Duration >= time.Second,
			`fencing.check_interval must be at least "1s", or "0s" for no regular checks`),
	)
}
