package wire

// Changes to a server's record alone. They are done when the conductor answers.
const (
	UpdateServer Method[ServerUpdate, None]              = "update_server"
	EditMetadata Method[MetadataEdit, map[string]string] = "edit_metadata"
	EditTags     Method[TagEdit, TagsEdited]             = "edit_tags"
	LockServer   Method[LockRequest, None]               = "lock_server"
	ResetState   Method[StateReset, None]                = "reset_state"
)

// ServerUpdate leaves what is nil as it is.
type ServerUpdate struct {
	ServerRequest
	Name       *string `json:"name,omitempty"`
	AccessIPv4 *string `json:"access_ipv4,omitempty"`
	AccessIPv6 *string `json:"access_ipv6,omitempty"`
	DiskConfig *string `json:"disk_config,omitempty"`
	// Describe sets the description, even to nil.
	Describe    bool    `json:"describe,omitempty"`
	Description *string `json:"description,omitempty"`
}

// MetadataEdit sets items, over the present ones or in their place, or deletes one.
type MetadataEdit struct {
	ServerRequest
	Set     map[string]string `json:"set,omitempty"`
	Replace bool              `json:"replace,omitempty"`
	Delete  string            `json:"delete,omitempty"`
}

// TagEdit adds tags, to the present ones or in their place, or deletes one.
type TagEdit struct {
	ServerRequest
	Add     []string `json:"add,omitempty"`
	Replace bool     `json:"replace,omitempty"`
	Delete  string   `json:"delete,omitempty"`
}

// TagsEdited gives a server's tags, and whether there are more than before.
type TagsEdited struct {
	Tags []string `json:"tags"`
	Grew bool     `json:"grew"`
}

// LockRequest locks or unlocks a server.
type LockRequest struct {
	ServerRequest
	Lock   bool    `json:"lock"`
	Reason *string `json:"reason,omitempty"`
}

// StateReset marks a server as failed, or takes that mark off.
type StateReset struct {
	ServerRequest
	Failed bool `json:"failed"`
}
