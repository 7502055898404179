package wire

import (
	"net/netip"
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
)

// Questions for an agent. They change nothing, so they are not tasks.
const (
	ConsoleLog   Method[GuestQuery, Console]    = "console_log"
	InspectGuest Method[GuestQuery, GuestPower] = "inspect_guest"
	MeasureCopy  Method[CopyQuery, CopyMeasure] = "measure_copy"
	FindFiles    Method[FileQuery, FilesFound]  = "find_files"
	HostUptime   Method[None, Uptime]           = "host_uptime"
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

// CopyMeasure is what a source expects of moving a copy.
type CopyMeasure struct {
	Dir string `json:"dir"`
	// Bytes is the space that its layers take, and BytesOff how much of it would be left when the guest stops.
	Bytes    int64 `json:"bytes"`
	BytesOff int64 `json:"bytes_off"`
	// Rate is the link's bytes a second, and Start how long the guest's last start took.
	Rate  float64       `json:"rate"`
	Start time.Duration `json:"start"`
}

// FileQuery names an instance directory and a base.
type FileQuery struct {
	Dir  string     `json:"dir"`
	Base cloud.Base `json:"base"`
}

// FilesFound says which of them a host has.
type FilesFound struct {
	Dir  bool `json:"dir"`
	Base bool `json:"base"`
}

// UseConsole carries a guest's serial port, a request at a time. Both directions count their bytes, so
// a request that is repeated types nothing twice, and one whose reply was lost misses nothing.
const UseConsole Method[ConsoleRequest, ConsoleOutput] = "use_console"

// ConsoleRequest is one exchange of a session. A session begins with Open, which ends any other.
type ConsoleRequest struct {
	GuestQuery
	Session string `json:"session"`
	Open    bool   `json:"open,omitempty"`
	// Input follows the first Typed bytes of all that the session has typed.
	Input []byte `json:"input,omitempty"`
	Typed int64  `json:"typed"`
	// Seen counts the bytes of output that the caller has. With no Input, the agent waits a little for more.
	Seen int64 `json:"seen"`
}

// ConsoleOutput is what the guest has printed, up to Seen. Ended says why nothing more will come.
type ConsoleOutput struct {
	Output []byte `json:"output,omitempty"`
	Seen   int64  `json:"seen"`
	Ended  string `json:"ended,omitempty"`
}

// ProbeLife asks an agent whether a guest shows a sign of life.
const ProbeLife Method[LifeQuery, bool] = "probe_life"

// LifeQuery names the sign. Address is for cloud.SignTCP.
type LifeQuery struct {
	GuestQuery
	Kind    hostop.LifeCheckKind `json:"kind"`
	Address netip.AddrPort       `json:"address,omitzero"`
}
