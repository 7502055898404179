package cloud

import "fmt"

// Machine is the virtual hardware of a server at one size.
type Machine struct {
	Name           string `json:"name"`
	VCPUs          int64  `json:"vcpus"`
	RAMMiB         int64  `json:"ram_mib"`
	Base           Base   `json:"base"`
	RootBytes      int64  `json:"root_bytes"`
	EphemeralBytes int64  `json:"ephemeral_bytes,omitempty"`
	SwapBytes      int64  `json:"swap_bytes,omitempty"`
}

// NewMachine sizes a server's hardware by a flavor.
func NewMachine(name string, flavor Flavor, base Base) Machine {
	return Machine{
		Name: name, VCPUs: flavor.VCPUs, RAMMiB: flavor.RAMMiB, Base: base,
		RootBytes:      flavor.RootBytes(base),
		EphemeralBytes: flavor.EphemeralGiB * GiB,
		SwapBytes:      flavor.SwapMiB * MiB,
	}
}

// DomainName is what a server's guest is called on its hypervisor.
func DomainName(serverID string) string { return "ferry-" + serverID }

// CopyID names the copy that one attempt of one operation makes. No two attempts share files.
func CopyID(generation int64, attempt int) string { return fmt.Sprintf("%d-%d", generation, attempt) }
