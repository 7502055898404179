package wire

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
