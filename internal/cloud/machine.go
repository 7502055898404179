package cloud

import (
	"fmt"
	"maps"
)

// Machine is the virtual hardware of a server at one size.
type Machine struct {
	Name           string `json:"name"`
	VCPUs          int64  `json:"vcpus"`
	RAMMiB         int64  `json:"ram_mib"`
	Base           Base   `json:"base"`
	RootBytes      int64  `json:"root_bytes"`
	EphemeralBytes int64  `json:"ephemeral_bytes,omitempty"`
	SwapBytes      int64  `json:"swap_bytes,omitempty"`

	Hardware Hardware `json:"hardware,omitzero"`
	Extras   Extras   `json:"extras,omitzero"`
	// Seed is nil for a server that has no config drive of Ferry's.
	Seed *Seed `json:"seed,omitempty"`
}

// Seed is what a guest learns of itself at its first boot.
type Seed struct {
	Hostname    string            `json:"hostname"`
	ProjectID   string            `json:"project_id"`
	LaunchIndex int               `json:"launch_index,omitempty"`
	KeyName     string            `json:"key_name,omitempty"`
	PublicKey   string            `json:"public_key,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	// UserData is in base64.
	UserData      string `json:"user_data,omitempty"`
	Zone          string `json:"zone,omitempty"`
	FlavorName    string `json:"flavor_name,omitempty"`
	ReservationID string `json:"reservation_id,omitempty"`
	// AdminPass is given only at a build or an evacuation, and is not kept with the server.
	AdminPass string `json:"admin_pass,omitempty"`
}

// Seeded returns the machine with a changed copy of its seed, if it has one.
func (m Machine) Seeded(change func(*Seed)) Machine {
	if m.Seed != nil {
		m.Seed = new(*m.Seed)
		change(m.Seed)
	}
	return m
}

// InZone returns the machine as it is on a host in a zone.
func (m Machine) InZone(zone string) Machine { return m.Seeded(func(s *Seed) { s.Zone = zone }) }

// The disks that hold data. An adopted server may have more, named by DataDisk.
const (
	RootDisk      = "root"
	EphemeralDisk = "ephemeral"
)

// DataDisk names a server's nth disk, counting from 0.
func DataDisk(n int) string {
	if n < 2 {
		return []string{RootDisk, EphemeralDisk}[n]
	}
	return fmt.Sprint("data", n)
}

// NewMachine sizes a server's hardware by a flavor. A flavor counts whole GiB, and one ephemeral
// size for all further disks, so an adopted disk keeps its exact size until a flavor gives it more.
func NewMachine(name string, flavor Flavor, base Base, hardware Hardware) Machine {
	sized := func(disk string, bytes int64) int64 {
		if had := hardware.Adopted[disk]; WholeGiB(had)*GiB == bytes {
			return had
		}
		return bytes
	}
	ephemeral := flavor.EphemeralGiB * GiB
	for n := 2; n < len(hardware.Adopted); n++ {
		ephemeral -= WholeGiB(hardware.Adopted[DataDisk(n)]) * GiB
	}
	return Machine{
		Name: name, VCPUs: flavor.VCPUs, RAMMiB: flavor.RAMMiB, Base: base, Hardware: hardware, Extras: flavor.Extras,
		RootBytes: sized(RootDisk, flavor.RootBytes(base)), EphemeralBytes: sized(EphemeralDisk, ephemeral), SwapBytes: flavor.SwapMiB * MiB,
	}
}

// Size is all that a flavor decides of a machine.
type Size struct {
	VCPUs          int64 `json:"vcpus"`
	RAMMiB         int64 `json:"ram_mib"`
	RootBytes      int64 `json:"root_bytes"`
	EphemeralBytes int64 `json:"ephemeral_bytes"`
	SwapBytes      int64 `json:"swap_bytes"`
}

// Size returns the machine's.
func (m Machine) Size() Size {
	return Size{m.VCPUs, m.RAMMiB, m.RootBytes, m.EphemeralBytes, m.SwapBytes}
}

func (s Size) String() string {
	return fmt.Sprintf("%d vCPUs, %d MiB of RAM, a disk of %d GiB, %d GiB ephemeral and %d MiB of swap",
		s.VCPUs, s.RAMMiB, WholeGiB(s.RootBytes), WholeGiB(s.EphemeralBytes), s.SwapBytes/MiB)
}

// WholeGiB rounds bytes up.
func WholeGiB(bytes int64) int64 { return (bytes + GiB - 1) / GiB }

// Sizes gives the size of each disk that holds data.
func (m Machine) Sizes() map[string]int64 {
	sizes := map[string]int64{}
	maps.Copy(sizes, m.Hardware.Adopted)
	if sizes[RootDisk] = m.RootBytes; m.EphemeralBytes > 0 {
		sizes[EphemeralDisk] = m.EphemeralBytes
	}
	return sizes
}

// DomainName is what a server's guest is called on its hypervisor.
func DomainName(serverID string) string { return "ferry-" + serverID }

// CopyID names the copy that one attempt of one operation makes. No two attempts share files.
func CopyID(generation int64, attempt int) string { return fmt.Sprintf("%d-%d", generation, attempt) }
