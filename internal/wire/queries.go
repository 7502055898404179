package wire

import (
	"net/netip"
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
)

// These are queries to an agent. They change nothing, so they are not tasks.
const (
	ConsoleLog   Method[GuestQuery, Console]     = "console_log"
	InspectGuest Method[GuestQuery, GuestPower]  = "inspect_guest"
	MeasureCopy  Method[CopyQuery, MoveEstimate] = "measure_copy"
	FindFiles    Method[FileQuery, FilesFound]   = "find_files"
	HostUptime   Method[None, Uptime]            = "host_uptime"
)

// Uptime is how long a host has run, and its load averages over 1, 5 and 15 minutes.
type Uptime struct {
	Up    time.Duration `json:"up"`
	Loads [3]float64    `json:"loads"`
}

// GuestQuery names a server on the agent's host.
type GuestQuery struct {
	ServerID string `json:"server_id"`
}

// Console is the end of a guest's serial output.
type Console struct {
	Output string `json:"output"`
}

// GuestPower is a guest's power state.
type GuestPower struct {
	Running bool `json:"running"`
	// HostRebooted means that the guest last ran before the host's latest boot.
	HostRebooted bool `json:"host_rebooted"`
}

// CopyQuery names one copy of a server.
type CopyQuery struct {
	GuestQuery
	CopyRef
}

// MoveEstimate holds the source host's estimates for moving a copy.
type MoveEstimate struct {
	Dir string `json:"dir"`
	// Bytes is the space that the copy's layers take. BytesOff is the part that would be sent while the guest
	// is off.
	Bytes    int64 `json:"bytes"`
	BytesOff int64 `json:"bytes_off"`
	// Rate is the link's speed in bytes a second. Start is how long the guest's last start took.
	Rate  float64       `json:"rate"`
	Start time.Duration `json:"start"`
}

// FileQuery names an instance directory and a base.
type FileQuery struct {
	Dir  string     `json:"dir"`
	Base cloud.Base `json:"base"`
}

// FilesFound says whether a host has the directory and the base of a FileQuery.
type FilesFound struct {
	Dir  bool `json:"dir"`
	Base bool `json:"base"`
}

// UseConsole relays a guest's serial port, one request at a time. Both directions carry byte offsets, so a
// repeated request types nothing twice, and a lost reply loses no output.
const UseConsole Method[ConsoleRequest, ConsoleOutput] = "use_console"

// ConsoleRequest is one exchange of a session. A session begins with Open, which ends any other session.
type ConsoleRequest struct {
	GuestQuery
	Session string `json:"session"`
	Open    bool   `json:"open,omitempty"`
	// Typed is the offset of Input in all that the session has typed.
	Input []byte `json:"input,omitempty"`
	Typed int64  `json:"typed"`
	// Seen counts the bytes of output that the caller has. With no Input, the agent waits a little for more.
	Seen int64 `json:"seen"`
}

// ConsoleOutput is what the guest has printed, up to the offset Seen. Ended says why nothing more will come.
type ConsoleOutput struct {
	Output []byte `json:"output,omitempty"`
	Seen   int64  `json:"seen"`
	Ended  string `json:"ended,omitempty"`
}

// ProbeLife asks an agent to run a life check on a guest.
const ProbeLife Method[LifeQuery, bool] = "probe_life"

// LifeQuery names the kind of life check. Address is for hostop.LifeByTCP.
type LifeQuery struct {
	GuestQuery
	Kind    hostop.LifeCheckKind `json:"kind"`
	Address netip.AddrPort       `json:"address,omitzero"`
}
