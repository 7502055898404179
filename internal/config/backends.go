package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Database is the [database] section.
type Database struct {
	Connection   string   `toml:"connection"`
	Password     string   `toml:"password"`
	PasswordFile string   `toml:"password_file"`
	TLS          bool     `toml:"tls"`
	CAFile       string   `toml:"cafile"`
	CertFile     string   `toml:"certfile"`
	KeyFile      string   `toml:"keyfile"`
	KeepHistory  Duration `toml:"keep_history"`
}

// UsesTLS is true if tls is set, and also if only a certificate is named. Otherwise that certificate would be
// silently ignored.
func (d Database) UsesTLS() bool { return d.TLS || d.CAFile != "" || d.CertFile != "" }

// Bus is the [bus] section.
type Bus struct {
	TransportURL    URLs     `toml:"transport_url"`
	Password        string   `toml:"password"`
	PasswordFile    string   `toml:"password_file"`
	CAFile          string   `toml:"cafile"`
	CertFile        string   `toml:"certfile"`
	KeyFile         string   `toml:"keyfile"`
	QuorumQueues    bool     `toml:"quorum_queues"`
	Heartbeat       Duration `toml:"heartbeat_timeout_threshold"`
	ResponseTimeout Duration `toml:"rpc_response_timeout"`
}

// URLs is written as an array, or as one string with commas between the URLs. A comma separates them only
// before a scheme, because a password may hold commas too.
type URLs []string

var urlSeparator = regexp.MustCompile(`\s*,\s*(amqps?://)`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *URLs) UnmarshalText(text []byte) error {
	*u = strings.Fields(urlSeparator.ReplaceAllString(string(text), " $1"))
	return nil
}

// Secret returns the one line in the file at path, or value if path is "". Loading the settings does not call
// it, so only the role that needs a secret reads its file.
func Secret(value, path string) (string, error) {
	if path == "" {
		return value, nil
	}
	content, err := os.ReadFile(path)
	line := strings.TrimRight(strings.TrimPrefix(string(content), byteOrderMark), "\r\n")
	if err == nil && (line == "" || strings.ContainsAny(line, "\n\x00")) {
		err = fmt.Errorf("%s must hold one line of UTF-8 text", path)
	}
	return line, err
}

func validateBackends(database Database, bus Bus) error {
	plain := slices.ContainsFunc(bus.TransportURL, func(url string) bool { return !strings.HasPrefix(url, "amqps://") })
	return errors.Join(
		oneSecret("database.password", database.Password, database.PasswordFile),
		keyPair("database", database.CertFile, database.KeyFile),
		must(database.KeepHistory.Duration == 0 || database.KeepHistory.Duration >= time.Hour,
			`database.keep_history must be at least "1h", or "0s" to keep all`),
		oneSecret("bus.password", bus.Password, bus.PasswordFile),
		keyPair("bus", bus.CertFile, bus.KeyFile),
		must(!plain || bus.CAFile+bus.CertFile == "",
			"bus.transport_url must start with amqps:// for bus.cafile or bus.certfile to be used"),
		must(bus.Heartbeat.Duration >= time.Second, "bus.heartbeat_timeout_threshold must be at least a second"),
		positive("bus.rpc_response_timeout", bus.ResponseTimeout.Seconds()),
	)
}

func oneSecret(key, value, path string) error {
	return must(value == "" || path == "", key+"_file and "+key+" are both set; keep one")
}

func keyPair(section, certFile, keyFile string) error {
	return must((certFile == "") == (keyFile == ""),
		section+".certfile goes with "+section+".keyfile: set both or neither")
}
