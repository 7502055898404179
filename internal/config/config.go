// Package config holds Ferry's settings, their defaults, and how they are read from TOML.
// etc/ferry.toml describes each one.
package config

import (
	"os"
	"strings"
	"time"
)

// Config is every setting. Each role reads the sections that concern it.
type Config struct {
	Log           Log           `toml:"log"`
	Database      Database      `toml:"database"`
	Bus           Bus           `toml:"bus"`
	API           API           `toml:"api"`
	Monitor       Monitor       `toml:"monitor"`
	Keystone      Keystone      `toml:"keystone"`
	Images        Images        `toml:"images"`
	Glance        Glance        `toml:"glance"`
	Network       Network       `toml:"network"`
	Conductor     Conductor     `toml:"conductor"`
	Resize        Resize        `toml:"resize"`
	Scheduler     Scheduler     `toml:"scheduler"`
	Compute       Compute       `toml:"compute"`
	Libvirt       Libvirt       `toml:"libvirt"`
	Transfer      Transfer      `toml:"transfer"`
	LiveMigration LiveMigration `toml:"live_migration"`
	LiveResize    LiveResize    `toml:"live_resize"`
	Ceph          Ceph          `toml:"ceph"`
	Backup        Backup        `toml:"backup"`
	Replication   Replication   `toml:"replication"`
	Fencing       Fencing       `toml:"fencing"`
	Failover      Failover      `toml:"failover"`
	Sim           Sim           `toml:"sim"`
	Fleet         Fleet         `toml:"fleet"`
	Master        Master        `toml:"master"`
	Minion        Minion        `toml:"minion"`
}

// Log is the [log] section.
type Log struct {
	Level string `toml:"level"`
}

// API is the [api] section.
type API struct {
	Listen             string   `toml:"listen"`
	CertFile           string   `toml:"certfile"`
	KeyFile            string   `toml:"keyfile"`
	PublicURL          string   `toml:"public_url"`
	Region             string   `toml:"region"`
	TokenExpiration    Duration `toml:"token_expiration"`
	PasswordHashRounds int      `toml:"password_hash_rounds"`
	MaxRequests        int      `toml:"max_requests"`
}

// Monitor is the [monitor] section: where each role serves its health and its metrics.
type Monitor struct {
	API       string `toml:"api"`
	Conductor string `toml:"conductor"`
	Scheduler string `toml:"scheduler"`
	Compute   string `toml:"compute"`
	Master    string `toml:"master"`
	Minion    string `toml:"minion"`
}

// Addresses maps each role to its listen address. A role with "" does not listen.
func (m Monitor) Addresses() map[string]string {
	return map[string]string{
		"api":       m.API,
		"conductor": m.Conductor,
		"scheduler": m.Scheduler,
		"compute":   m.Compute,
		"master":    m.Master,
		"minion":    m.Minion,
	}
}

// Keystone is the [keystone] section.
type Keystone struct {
	AuthURL        string   `toml:"auth_url"`
	CAFile         string   `toml:"cafile"`
	TokenCacheTime Duration `toml:"token_cache_time"`
}

// Glance is the [glance] section.
type Glance struct {
	Endpoint string `toml:"endpoint_override"`
	CAFile   string `toml:"cafile"`
}

// Images is the [images] section.
type Images struct {
	Path    string `toml:"path"`
	SizeCap Size   `toml:"image_size_cap"`
	URL     string `toml:"url"`
	CAFile  string `toml:"cafile"`
}

// Conductor is the [conductor] section.
type Conductor struct {
	ServiceDownTime Duration `toml:"service_down_time"`
	ShutdownTimeout Duration `toml:"shutdown_timeout"`
	HostTimeout     Duration `toml:"host_timeout"`
	StallTimeout    Duration `toml:"stall_timeout"`
	// ShelvedOffloadTime is negative if shelved servers are never offloaded.
	ShelvedOffloadTime SignedDuration `toml:"shelved_offload_time"`
}

// Resize is the [resize] section.
type Resize struct {
	SameHost      string   `toml:"same_host"`
	AllowDownsize bool     `toml:"allow_downsize"`
	MaxConcurrent int      `toml:"max_concurrent_moves"`
	ConfirmWindow Duration `toml:"confirm_window"`
}

// Compute is the [compute] section.
type Compute struct {
	Host           string   `toml:"host"`
	Driver         string   `toml:"driver"`
	StatePath      string   `toml:"state_path"`
	InstancesPath  string   `toml:"instances_path"`
	UnusedBaseAge  Duration `toml:"unused_base_age"`
	ReportInterval Duration `toml:"report_interval"`
	BootIDFile     string   `toml:"boot_id_file"`
	VCPUs          int64    `toml:"vcpus"`
	MemoryMB       int64    `toml:"memory_mb"`
	DiskGB         int64    `toml:"disk_gb"`

	CPUAllocationRatio  Number `toml:"cpu_allocation_ratio"`
	RAMAllocationRatio  Number `toml:"ram_allocation_ratio"`
	DiskAllocationRatio Number `toml:"disk_allocation_ratio"`
	ReservedCPUs        int64  `toml:"reserved_host_cpus"`
	ReservedMemoryMB    int64  `toml:"reserved_host_memory_mb"`
	ReservedDiskMB      int64  `toml:"reserved_host_disk_mb"`
}

// Libvirt is the [libvirt] section.
type Libvirt struct {
	ConnectionURI string   `toml:"connection_uri"`
	VirtType      string   `toml:"virt_type"`
	CPUMode       string   `toml:"cpu_mode"`
	CPUModels     List     `toml:"cpu_models"`
	Networking    string   `toml:"networking"`
	OVSRunDir     string   `toml:"ovs_run_dir"`
	SwtpmPath     string   `toml:"swtpm_path"`
	Timeout       Duration `toml:"timeout"`
	DetachTimeout Duration `toml:"device_detach_timeout"`
}

// Transfer is the [transfer] section.
type Transfer struct {
	Listen       string   `toml:"listen"`
	Advertise    string   `toml:"advertise"`
	Precopy      bool     `toml:"precopy"`
	Bandwidth    Rate     `toml:"bandwidth"`
	StallTimeout Duration `toml:"stall_timeout"`
}

// LiveMigration is the [live_migration] section.
type LiveMigration struct {
	PauseBudget    Duration `toml:"pause_budget"`
	MaxPauseBudget Duration `toml:"max_pause_budget"`
	StallTimeout   Duration `toml:"stall_timeout"`
}

// LiveResize is the [live_resize] section.
type LiveResize struct {
	HeadroomFactor int64    `toml:"headroom_factor"`
	MaxVCPUs       int64    `toml:"max_vcpus"`
	MaxMemoryMB    int64    `toml:"max_memory_mb"`
	Timeout        Duration `toml:"timeout"`
}

// Sim is the [sim] section.
type Sim struct {
	StepDelay  Duration `toml:"step_delay"`
	UploadTime Duration `toml:"upload_time"`
	CephPath   string   `toml:"ceph_path"`
}

// The values of compute.driver.
const (
	DriverLibvirt = "libvirt"
	DriverSim     = "sim"
)

// Default returns the default value of every setting.
func Default() Config {
	return Config{
		Log:      Log{Level: "info"},
		Database: Database{KeepHistory: Duration{90 * day}},
		Bus:      Bus{TransportURL: URLs{}, Heartbeat: seconds(60), ResponseTimeout: seconds(15)},
		API: API{
			Listen: "127.0.0.1:8774", Region: "RegionOne", TokenExpiration: seconds(3600), MaxRequests: 1024,
			PasswordHashRounds: 10,
		},
		Keystone: Keystone{TokenCacheTime: seconds(300)},
		Network:  Network{Flat: []FlatNetwork{}, RepairInterval: Duration{time.Minute}, PhysicalMTU: 1500},
		Images:   Images{Path: "/var/lib/ferry/images", SizeCap: 1 << 40, URL: "http://127.0.0.1:8774/image"},
		Conductor: Conductor{
			ServiceDownTime: seconds(30), ShutdownTimeout: seconds(60), HostTimeout: seconds(600), StallTimeout: seconds(900),
		},
		Resize:    Resize{SameHost: "allow", MaxConcurrent: 4},
		Scheduler: defaultScheduler(),
		Compute: Compute{
			Host: shortHostname(), Driver: DriverLibvirt, StatePath: "/var/lib/ferry/compute",
			UnusedBaseAge: Duration{day}, ReportInterval: seconds(10), BootIDFile: "/proc/sys/kernel/random/boot_id",
		},
		Libvirt: Libvirt{
			DetachTimeout: seconds(20),
			ConnectionURI: "qemu:///system", VirtType: "auto", CPUMode: "auto", CPUModels: List{}, Networking: "bridge",
			SwtpmPath: "/var/lib/libvirt/swtpm", OVSRunDir: "/run/openvswitch", Timeout: seconds(30),
		},
		Transfer: Transfer{Listen: "127.0.0.1:8779", Precopy: true, StallTimeout: seconds(60)},
		LiveResize: LiveResize{
			HeadroomFactor: 4, MaxVCPUs: 64, MaxMemoryMB: 256 << 10, Timeout: Duration{10 * time.Second},
		},
		LiveMigration: LiveMigration{
			PauseBudget:    Duration{50 * time.Millisecond},
			MaxPauseBudget: Duration{500 * time.Millisecond},
			StallTimeout:   seconds(10),
		},
		Ceph:        defaultCeph(),
		Backup:      Backup{Region: "us-east-1", Timeout: seconds(30)},
		Replication: defaultReplication(),
		Fencing:     defaultFencing(),
		Failover:    defaultFailover(),
		Sim:         Sim{UploadTime: seconds(1)},
		Fleet:       defaultFleet(),
		Master:      defaultMaster(),
		Minion:      defaultMinion(),
	}
}

func seconds(n time.Duration) Duration { return Duration{n * time.Second} }

// shortHostname falls back to a name that is valid, so that roles which do not use it still start.
func shortHostname() string {
	name, err := os.Hostname()
	name, _, _ = strings.Cut(name, ".")
	if err != nil || !hostName.MatchString(name) {
		return "localhost"
	}
	return name
}
