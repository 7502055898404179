package interfaces

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

// Attachment is a port as Nova shows it under its server.
type Attachment struct {
	networkdb.Port
	Tag, Status string
	// SubnetIDs has the subnet of each of the port's IPs.
	SubnetIDs []string
}

// NotAttached is the error for a port that a server does not have.
func NotAttached(serverID, portID string) error {
	return fault.New(fault.NotFound, "Port %s is not attached to instance %s.", portID, serverID)
}

// Attachments lists a server's ports in their order.
func Attachments(read *gorm.DB, server *serverdb.Server) (attachments []Attachment, _ error) {
	ports, portsErr := networkdb.Ports(read.Where("server_id = ?", server.ID).Order("position"))
	nics, nicsErr := serverdb.NICsOf(read, server.ID)
	var networkIDs []string
	for _, nic := range nics {
		networkIDs = append(networkIDs, nic.NetworkID)
	}
	subnets, err := networks.SubnetsOf(read, networkIDs...)
	machine := vm.Machine{Hardware: vm.Hardware{NICs: nics}}
	for _, port := range ports {
		nic, _ := machine.NIC(port.MAC)
		attachment := Attachment{Port: port, Tag: nic.Tag}
		attachment.Status, _ = networks.PortStatus(&port, server.Running)
		for _, ip := range port.IPs {
			id := networks.FlatSubnetID(port.NetworkID) // Its range in network.flat may have changed since.
			if subnet := networks.SubnetWith(subnets, port.NetworkID, ip); subnet != nil {
				id = subnet.ID
			}
			attachment.SubnetIDs = append(attachment.SubnetIDs, id)
		}
		attachments = append(attachments, attachment)
	}
	return attachments, cmp.Or(portsErr, nicsErr, err)
}
