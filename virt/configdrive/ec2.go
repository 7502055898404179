package configdrive

import (
	"fmt"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// ec2Versions are those that Nova writes by default.
var ec2Versions = []string{"2009-04-04", "latest"}

type ec2MetaData struct {
	ImageID        string            `json:"ami-id"`
	LaunchIndex    int               `json:"ami-launch-index"`
	ManifestPath   string            `json:"ami-manifest-path"`
	InstanceID     string            `json:"instance-id"`
	InstanceType   string            `json:"instance-type"`
	InstanceAction string            `json:"instance-action"`
	ReservationID  string            `json:"reservation-id"`
	Hostname       string            `json:"hostname"`
	LocalHostname  string            `json:"local-hostname"`
	PublicHostname string            `json:"public-hostname"`
	LocalIPv4      *string           `json:"local-ipv4"`
	PublicIPv4     string            `json:"public-ipv4"`
	SecurityGroups [0]string         `json:"security-groups"`
	PublicKeys     map[string]ec2Key `json:"public-keys,omitempty"`
	Disks          map[string]string `json:"block-device-mapping"`
	Placement      struct {
		Zone string `json:"availability-zone"`
	} `json:"placement"`
}

type ec2Key struct {
	Name    string `json:"_name"`
	OpenSSH string `json:"openssh-key"`
}

func describeForEC2(serverID string, m vm.Machine) ec2MetaData {
	seed := m.Seed
	data := ec2MetaData{
		ImageID:        fmt.Sprintf("ami-%.8s", m.Base.SHA256),
		LaunchIndex:    seed.LaunchIndex,
		InstanceID:     fmt.Sprintf("i-%.8s", serverID),
		InstanceType:   seed.FlavorName,
		InstanceAction: "none",
		ReservationID:  seed.ReservationID,
		Hostname:       seed.Hostname,
		LocalHostname:  seed.Hostname,
		PublicHostname: seed.Hostname,
		Disks:          describeDisks(m),
	}
	data.Placement.Zone = seed.Zone
	if seed.PublicKey != "" {
		data.PublicKeys = map[string]ec2Key{"0": {"0=" + seed.KeyName, seed.PublicKey}}
	}
	for _, nic := range m.Hardware.NICs {
		if address := nic.Address.Addr(); address.Is4() && data.LocalIPv4 == nil {
			data.LocalIPv4 = new(address.String())
		}
	}
	return data
}

// describeDisks names only the root disk. cloud-init would format and mount the other disks by the names
// given here, and those could be wrong: a resized guest has its disks in the order in which they were added.
func describeDisks(m vm.Machine) map[string]string {
	root := "sda"
	if bus := m.Hardware.DiskBus; bus == "" || bus == "virtio" {
		root = "vda"
	}
	return map[string]string{"ami": root, "root": "/dev/" + root}
}
