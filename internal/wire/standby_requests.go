package wire

// The requests to a conductor about a server's standby.
const (
	ProtectServer   Method[ProtectRequest, None] = "protect_server"
	UnprotectServer Method[ServerRequest, None]  = "unprotect_server"
	CompareStandby  Method[ServerRequest, None]  = "compare_standby"
)

// ProtectRequest asks for a standby, on Host if that is set.
type ProtectRequest struct {
	ServerRequest
	Host string `json:"host,omitempty"`
}
