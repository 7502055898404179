package config

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// hostName is strict because a host's name becomes part of its queue's name.
var hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$`)

// Validate refuses values that no role could work with.
func (c *Config) Validate() error {
	return errors.Join(
		oneOf("log.level", c.Log.Level, "debug", "info", "warn", "error"),
		validateBackends(c.Database, c.Bus),
		c.Monitor.validate(),
		keyPair("api", c.API.CertFile, c.API.KeyFile),
		positive("api.max_requests", float64(c.API.MaxRequests)),
		address("api.listen", c.API.Listen),
		webURL("api.public_url", c.API.PublicURL),
		positive("api.token_expiration", c.API.TokenExpiration.Seconds()),
		must(c.API.PasswordHashRounds >= 4 && c.API.PasswordHashRounds <= 16,
			"api.password_hash_rounds must be from 4 to 16"),
		webURL("keystone.auth_url", c.Keystone.AuthURL),
		webURL("glance.endpoint_override", c.Glance.Endpoint),
		c.Network.validate(),
		positive("images.image_size_cap", float64(c.Images.SizeCap)),
		webURL("images.url", c.Images.URL),
		positive("conductor.service_down_time", c.Conductor.ServiceDownTime.Seconds()),
		positive("conductor.host_timeout", c.Conductor.HostTimeout.Seconds()),
		positive("conductor.stall_timeout", c.Conductor.StallTimeout.Seconds()),
		oneOf("resize.same_host", c.Resize.SameHost, "allow", "prefer", "never"),
		positive("resize.max_concurrent_moves", float64(c.Resize.MaxConcurrent)),
		c.Scheduler.validate(),
		c.Compute.validateCapacity(),
		must(hostName.MatchString(c.Compute.Host),
			"compute.host must be at most 200 letters, digits, dots, dashes and underscores"),
		oneOf("compute.driver", c.Compute.Driver, DriverLibvirt, DriverSim),
		must(c.Compute.StatePath != "", "compute.state_path must not be empty"),
		positive("compute.report_interval", c.Compute.ReportInterval.Seconds()),
		must(min(c.Compute.VCPUs, c.Compute.MemoryMB, c.Compute.DiskGB) >= 0,
			"compute.vcpus, compute.memory_mb and compute.disk_gb must not be negative"),
		oneOf("libvirt.virt_type", c.Libvirt.VirtType, "auto", "kvm", "qemu"),
		oneOf("libvirt.cpu_mode", c.Libvirt.CPUMode, "auto", "host-model", "host-passthrough", "custom", "none"),
		must((c.Libvirt.CPUMode == "custom") == (len(c.Libvirt.CPUModels) > 0),
			`libvirt.cpu_models goes with libvirt.cpu_mode = "custom": set both or neither`),
		oneOf("libvirt.networking", c.Libvirt.Networking, "bridge", "user"),
		address("transfer.listen", c.Transfer.Listen),
		must(c.Transfer.Bandwidth >= 0, "transfer.bandwidth must not be negative"),
		positive("libvirt.timeout", c.Libvirt.Timeout.Seconds()),
		positive("transfer.stall_timeout", c.Transfer.StallTimeout.Seconds()),
		c.LiveMigration.validate(),
		c.LiveResize.validate(),
		c.Ceph.validate(),
		must(!c.Ceph.Enabled() || c.Compute.Driver != DriverSim || c.Sim.CephPath != "",
			"ceph.rbd_pool needs sim.ceph_path on a simulated host"),
		c.Backup.validate(),
		c.Replication.validate(),
		c.Fencing.validate(),
		c.Failover.validate(),
		validateFleet(c.Fleet, c.Master, c.Minion),
	)
}

// validate keeps to the range of QEMU's downtime limit.
func (l LiveMigration) validate() error {
	first, last := l.PauseBudget.Duration, l.MaxPauseBudget.Duration
	return errors.Join(
		must(time.Millisecond <= first && first <= last && last <= 2000*time.Second, fmt.Sprintf(
			"live_migration.pause_budget is %s and max_pause_budget %s, but they must be in that order, from 1ms to 2000s",
			first, last)),
		positive("live_migration.stall_timeout", l.StallTimeout.Seconds()),
	)
}

// validate keeps within what every machine type can address: 255 processors, and a memory of 40 bits.
func (l LiveResize) validate() error {
	within := func(name string, value, most int64) error {
		if value < 1 || value > most {
			return fmt.Errorf("live_resize.%s is %d, but must be from 1 to %d", name, value, most)
		}
		return nil
	}
	return errors.Join(within("headroom_factor", l.HeadroomFactor, 256), within("max_vcpus", l.MaxVCPUs, 255),
		within("max_memory_mb", l.MaxMemoryMB, 896<<10), positive("live_resize.timeout", l.Timeout.Seconds()))
}

func (m Monitor) validate() (err error) {
	for role, listen := range m.Addresses() {
		if listen != "" {
			err = errors.Join(err, address("monitor."+role, listen))
		}
	}
	return err
}

func must(holds bool, problem string) error {
	if holds {
		return nil
	}
	return errors.New(problem)
}

func oneOf(key, value string, choices ...string) error {
	return must(slices.Contains(choices, value),
		fmt.Sprintf("%s is %q, but must be one of: %s", key, value, strings.Join(choices, ", ")))
}

func positive(key string, value float64) error {
	return must(value > 0 && !math.IsInf(value, 1), fmt.Sprintf("%s is %v, but must be a number above 0", key, value))
}

func address(key, value string) error {
	_, port, err := net.SplitHostPort(value)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return must(err == nil, fmt.Sprintf("%s is %q, but must be HOST:PORT", key, value))
}

func webURL(key, value string) error {
	u, err := url.Parse(value)
	valid := err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
	return must(value == "" || valid, key+" must start with http:// or https://")
}
