package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// MaxJobOutput is the highest minion.max_output. A job's stdout and stderr must fit in one database packet.
const MaxJobOutput = 2 << 20

// Fleet is the [fleet] section: what the API, conductors, masters and minions share.
type Fleet struct {
	Cluster           string   `toml:"cluster"`
	ScriptsOnly       bool     `toml:"scripts_only"`
	Timeout           Duration `toml:"timeout"`
	Deadline          Duration `toml:"deadline"`
	Keepalive         Duration `toml:"keepalive"`
	BeforeMove        string   `toml:"before_move"`
	AfterMove         string   `toml:"after_move"`
	MoveScriptTimeout Duration `toml:"move_script_timeout"`
}

// Master is the [master] section.
type Master struct {
	Listen         string   `toml:"listen"`
	StatePath      string   `toml:"state_path"`
	Workers        int      `toml:"workers"`
	MaxWaitingKeys int      `toml:"max_waiting_keys"`
	LostAfter      Duration `toml:"lost_after"`
	KeepJobs       Duration `toml:"keep_jobs"`
	PIDFile        string   `toml:"pid_file"`
	User           string   `toml:"user"`
}

// Minion is the [minion] section.
type Minion struct {
	ID                string `toml:"id"`
	Master            string `toml:"master"`
	MasterFingerprint string `toml:"master_fingerprint"`
	Token             string `toml:"token"`
	TokenFile         string `toml:"token_file"`
	StatePath         string `toml:"state_path"`
	Grains            List   `toml:"grains"`
	MaxOutput         Size   `toml:"max_output"`
	Systemctl         List   `toml:"systemctl"`
	PIDFile           string `toml:"pid_file"`
	User              string `toml:"user"`
}

// Socket is where the master serves `ferry run --local`.
func (m Master) Socket() string { return filepath.Join(m.StatePath, "master.sock") }

// IsName reports whether text can name a host, a minion, a cluster or a script.
func IsName(text string) bool { return hostName.MatchString(text) }

// NameRule describes what IsName accepts, for error messages.
const NameRule = "1 to 200 letters, digits, dots, dashes and underscores, starting with a letter or a digit"

func defaultFleet() Fleet {
	return Fleet{
		Cluster: "default", Timeout: Duration{time.Hour}, Deadline: seconds(10), Keepalive: seconds(20),
		MoveScriptTimeout: seconds(300),
	}
}

func defaultMaster() Master {
	return Master{
		Listen: "127.0.0.1:8780", StatePath: "/var/lib/ferry/master", Workers: 64, MaxWaitingKeys: 10000,
		LostAfter: seconds(60), KeepJobs: Duration{7 * day},
	}
}

func defaultMinion() Minion {
	return Minion{
		Master: "127.0.0.1:8780", StatePath: "/var/lib/ferry/minion", Grains: List{}, MaxOutput: 1 << 20,
		Systemctl: List{"systemctl"},
	}
}

func validateFleet(fleet Fleet, master Master, minion Minion) error {
	isPair := func(grain string) bool { return strings.Index(grain, "=") > 0 }
	return errors.Join(
		must(IsName(fleet.Cluster), "fleet.cluster must be "+NameRule),
		positive("fleet.timeout", fleet.Timeout.Seconds()),
		positive("fleet.deadline", fleet.Deadline.Seconds()),
		positive("fleet.keepalive", fleet.Keepalive.Seconds()),
		positive("fleet.move_script_timeout", fleet.MoveScriptTimeout.Seconds()),
		address("master.listen", master.Listen),
		must(master.StatePath != "", "master.state_path must not be empty"),
		positive("master.workers", float64(master.Workers)),
		positive("master.max_waiting_keys", float64(master.MaxWaitingKeys)),
		positive("master.lost_after", master.LostAfter.Seconds()),
		positive("master.keep_jobs", master.KeepJobs.Seconds()),
		must(minion.ID == "" || IsName(minion.ID), "minion.id must be "+NameRule),
		oneSecret("minion.token", minion.Token, minion.TokenFile),
		address("minion.master", minion.Master),
		must(minion.StatePath != "", "minion.state_path must not be empty"),
		must(!slices.ContainsFunc(minion.Grains, func(grain string) bool { return !isPair(grain) }),
			`each of minion.grains must look like "rack=12"`),
		must(minion.MaxOutput > 0 && minion.MaxOutput <= MaxJobOutput,
			fmt.Sprintf("minion.max_output must be between 1 byte and %d MiB", MaxJobOutput>>20)),
		must(len(minion.Systemctl) > 0, "minion.systemctl must name a program"),
	)
}
