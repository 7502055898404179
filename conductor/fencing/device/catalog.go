// Package device reads the files that describe hosts' fence devices, and runs the standard fence agents. No
// error that it returns holds a secret. Not for import by other programs.
package device

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

const (
	maxFileSize = 64 << 10
	maxDevices  = 8
)

// ErrNone means that a host has no file of fence devices.
var ErrNone = fault.New(fault.Conflict, "the host has no fence device")

var (
	agentName  = regexp.MustCompile(`^fence_[a-z0-9_]{1,64}$`)
	deviceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
)

// Catalog finds the devices of hosts. It reads a host's file at each use, so a change needs no restart.
type Catalog struct {
	cfg config.Fencing
	// described maps each agentVersion that has been asked to its metadata.
	described sync.Map
}

// Device is one thing that can cut a host's power.
type Device struct {
	Name, Agent string
	// Timeout limits each use of the device.
	Timeout time.Duration
	// Exposed means that the device has a secret in a file which every account may read.
	Exposed bool

	catalog *Catalog
	options options
}

// hostFile is a host's file as it is written.
type hostFile struct {
	Devices []struct {
		Name    string           `toml:"name"`
		Agent   string           `toml:"agent"`
		Options map[string]value `toml:"options"`
	} `toml:"device"`
}

// value is text, a number or a boolean, as it is written.
type value struct{ text string }

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *value) UnmarshalText(text []byte) error {
	v.text = string(text)
	return nil
}

// NewCatalog returns the devices in fencing.devices_path.
func NewCatalog(cfg config.Fencing) *Catalog { return &Catalog{cfg: cfg} }

// Path is the file that describes a host's devices.
func (c *Catalog) Path(host string) string { return filepath.Join(c.cfg.DevicesPath, host+".toml") }

// Hosts returns the set of the hosts that have a file.
func (c *Catalog) Hosts() (map[string]bool, error) {
	entries, err := os.ReadDir(c.cfg.DevicesPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("fencing.devices_path: %w", err)
	}
	hosts := map[string]bool{}
	for _, entry := range entries {
		if host, ok := strings.CutSuffix(entry.Name(), ".toml"); ok {
			hosts[host] = true
		}
	}
	return hosts, nil
}

// Of returns a host's devices, which must all be off for the host to be off. Its error is a fault.
func (c *Catalog) Of(host string) ([]Device, error) {
	devices, err := c.read(c.Path(host))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: describe it in %s on every conductor", ErrNone, c.Path(host))
	} else if err != nil {
		return nil, fault.Hide(fault.Conflict, "the host's fence devices cannot be used", err)
	}
	return devices, nil
}

func (c *Catalog) read(path string) ([]Device, error) {
	info, fileErr := os.Stat(path)
	dir, err := os.Stat(c.cfg.DevicesPath)
	if err := cmp.Or(fileErr, err); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s must be a file of at most %d KiB", path, maxFileSize>>10)
	}
	file, err := decode(path)
	if err != nil {
		return nil, err
	} else if len(file.Devices) == 0 || len(file.Devices) > maxDevices {
		return nil, fmt.Errorf("%s must have from 1 to %d [[device]] tables", path, maxDevices)
	}
	var devices []Device
	for i, entry := range file.Devices {
		d := Device{
			Name: cmp.Or(entry.Name, fmt.Sprint(i+1)), Agent: entry.Agent, Timeout: c.cfg.Timeout.Duration, catalog: c,
		}
		d.options, err = parseOptions(entry.Options)
		switch {
		case !deviceName.MatchString(d.Name):
			err = errors.New("its name must be at most 64 letters, digits, dots, dashes and underscores")
		case slices.ContainsFunc(devices, func(other Device) bool { return other.Name == d.Name }):
			err = errors.New("an earlier device has its name")
		case !agentName.MatchString(d.Agent):
			err = errors.New("its agent must be the name of a program in fencing.agents_path, such as fence_ipmilan")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: device %d: %w", path, i+1, err)
		}
		d.Exposed = info.Mode()&0o004 != 0 && dir.Mode()&0o001 != 0 && len(d.options.secrets()) > 0
		devices = append(devices, d)
	}
	return devices, nil
}

// decode gives only the line of a mistake, since the parser's message may quote a password.
func decode(path string) (file hostFile, err error) {
	text, err := config.ReadText(path)
	if err != nil {
		return file, err
	}
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&file)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return file, fmt.Errorf("%s:%d: a [[device]] has only name, agent and a table of options", path, line)
	} else if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		return file, fmt.Errorf("%s:%d: this is not valid TOML for a device; text needs quotes", path, line)
	} else if err != nil {
		return file, fmt.Errorf("%s is not valid TOML for devices; a key or a table may be given twice", path)
	}
	return file, nil
}
