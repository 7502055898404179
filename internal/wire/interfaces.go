package wire

import (
	"cmp"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// The requests that change a server's ports.
const (
	// AddInterface returns the id of the port.
	AddInterface    Method[AddInterfaceRequest, string] = "add_interface"
	RemoveInterface Method[InterfaceRequest, None]      = "remove_interface"
	// SwitchInterface takes a port from its bridge to OVN, once its network has been converted.
	SwitchInterface Method[InterfaceRequest, None] = "switch_interface"
	// ConvertNetwork brings a flat network under OVN, and switches those of its ports that no guest has.
	ConvertNetwork Method[ConvertRequest, Conversion] = "convert_network"
)

// AddInterfaceRequest asks for one more port for a server.
type AddInterfaceRequest struct {
	ServerRequest
	Port cloud.PortRequest `json:"port"`
}

// Validate implements Validator.
func (r AddInterfaceRequest) Validate() error {
	return cmp.Or(r.ServerRequest.Validate(), checkPort(r.Port))
}

func checkPort(port cloud.PortRequest) error {
	if strings.ContainsAny(port.Tag, ",/") {
		return fault.New(fault.Invalid, "The device tag %q holds a slash or a comma.", port.Tag)
	}
	return cmp.Or(checkShort("a network's uuid", port.NetworkID), checkShort("a port's id", port.PortID),
		cloud.CheckText("a device tag", port.Tag, maxTagLength))
}

// InterfaceRequest names one of a server's ports.
type InterfaceRequest struct {
	ServerRequest
	PortID string `json:"port_id"`
}

// Validate implements Validator.
func (r InterfaceRequest) Validate() error {
	return cmp.Or(r.ServerRequest.Validate(), checkShort("a port's id", r.PortID))
}

// ConvertRequest names a flat network by its name or id, and the provider network that it is to become.
type ConvertRequest struct {
	Network         string `json:"network"`
	PhysicalNetwork string `json:"physical_network"`
	VLAN            int    `json:"vlan,omitempty"`
}

// Validate implements Validator.
func (r ConvertRequest) Validate() error {
	return cmp.Or(checkShort("a network's name", r.Network), checkShort("physical_network", r.PhysicalNetwork))
}

// Conversion lists the ports that guests still have on a converted network's bridge.
type Conversion struct {
	NetworkID string        `json:"network_id"`
	Bridged   []BridgedPort `json:"bridged"`
}

// BridgedPort is a port and its server.
type BridgedPort struct {
	PortID     string `json:"port_id"`
	ServerID   string `json:"server_id"`
	ServerName string `json:"server_name"`
}

// The tasks on a server's ports. Each is the other's undo.
const (
	// PlugInterface gives a copy a NIC, or connects the one with that MAC address to another bridge. It returns the
	// NIC's place in the guest.
	PlugInterface TaskKind[NICArgs, vm.DeviceAddress] = operation.StepPlugInterface
	// UnplugInterface takes a NIC from a copy. It fails with fault.Conflict if the guest will not let go.
	UnplugInterface TaskKind[NICArgs, None] = operation.StepUnplugInterface
)

// NICArgs describes one NIC of a server's copy.
type NICArgs struct {
	CopyRef
	NIC vm.NIC `json:"nic"`
}

// PowerOnArgs names the copy to start.
type PowerOnArgs struct {
	CopyRef
	// NICs, if set, are the server's ports as the database has them. A stopped guest gets exactly those.
	NICs *[]vm.NIC `json:"nics,omitempty"`
}
