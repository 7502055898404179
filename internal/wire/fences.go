package wire

import "github.com/ferry/ferry/internal/cloud"

// The API sends these requests about fencing to a conductor, since only conductors know the devices. FenceHost
// returns the fence's id. CheckFenceDevices returns nothing for a host that has no device.
const (
	FenceHost         Method[HostFenceRequest, int64]         = "fence_host"
	CheckFenceDevices Method[HostFenceRequest, []DeviceCheck] = "check_fence_devices"
)

// HostFenceRequest names a host whose power is to be cut, or whose devices are to be checked.
type HostFenceRequest struct {
	Caller cloud.Caller `json:"caller"`
	Host   string       `json:"host"`
	Reason string       `json:"reason,omitempty"`
}

// Validate implements Validator.
func (r HostFenceRequest) Validate() error { return checkShort("reason", r.Reason) }

// DeviceCheck is what one fence device said when it was asked for its status.
type DeviceCheck struct {
	Name  string `json:"name"`
	Agent string `json:"agent,omitempty"`
	// Power is "on" or "off", or "" if the device did not say.
	Power   string `json:"power,omitempty"`
	Problem string `json:"problem,omitempty"`
}
