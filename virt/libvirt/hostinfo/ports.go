package hostinfo

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
)

const (
	portPoll = 100 * time.Millisecond
	// portTimeout is above the 30 s for which the spanning tree protocol holds a new port back by default.
	portTimeout = 45 * time.Second
	// These states of a bridge's port come before it forwards.
	portListening, portLearning = 1, 2
)

// AwaitForwarding waits until no Linux bridge holds back the tap device of a guest's interface.
func AwaitForwarding(ctx context.Context, macs []string) error {
	for deadline := time.Now().Add(portTimeout); ; {
		heldBack, err := portsHeldBack()
		// libvirt gives a tap device its guest's address, with another first byte.
		waiting := slices.ContainsFunc(macs, func(mac string) bool {
			return slices.ContainsFunc(heldBack, func(tap string) bool { return tap[2:] == mac[2:] })
		})
		if err != nil || !waiting {
			return err
		} else if time.Now().After(deadline) {
			return fault.New(fault.Refused, "the destination's bridge did not forward the guest's traffic within %s",
				portTimeout)
		}
		if err := backoff.Sleep(ctx, portPoll); err != nil {
			return err
		}
	}
}

// portsHeldBack lists the MAC addresses of the bridges' ports that do not forward yet.
func portsHeldBack() (macs []string, err error) {
	table, err := syscall.NetlinkRIB(syscall.RTM_GETLINK, syscall.AF_BRIDGE)
	if err != nil {
		return nil, err
	}
	ports, err := syscall.ParseNetlinkMessage(table)
	for _, port := range ports {
		attributes, _ := syscall.ParseNetlinkRouteAttr(&port)
		var mac net.HardwareAddr
		var state byte
		for _, a := range attributes {
			const nestedHeader = 4 // The state comes first in the port's information.
			if a.Attr.Type == syscall.IFLA_ADDRESS {
				mac = a.Value
			} else if a.Attr.Type&^unix.NLA_F_NESTED == unix.IFLA_PROTINFO && len(a.Value) > nestedHeader &&
				binary.NativeEndian.Uint16(a.Value[2:]) == unix.IFLA_BRPORT_STATE {
				state = a.Value[nestedHeader]
			}
		}
		if len(mac) > 0 && (state == portListening || state == portLearning) {
			macs = append(macs, mac.String())
		}
	}
	return macs, err
}
