package wire

import (
	"cmp"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
)

// RebuildServer asks a conductor to give a server new disks from an image.
const RebuildServer Method[RebuildRequest, None] = "rebuild_server"

// RebuildRequest names the image, and what else changes with it.
type RebuildRequest struct {
	ServerRequest
	Image             cloud.Image    `json:"image"`
	Changes           RebuildChanges `json:"changes,omitzero"`
	PreserveEphemeral bool           `json:"preserve_ephemeral,omitempty"`
	AdminPass         string         `json:"admin_pass,omitempty"`
	// Reimage replaces the data of the volume that the server boots from, if it does.
	Reimage bool `json:"reimage,omitempty"`
}

// RebuildChanges are the changes that a rebuild makes to the server's record. A nil field stays as it is.
type RebuildChanges struct {
	Name       *string            `json:"name,omitempty"`
	Hostname   *string            `json:"hostname,omitempty"`
	Metadata   *map[string]string `json:"metadata,omitempty"`
	DiskConfig *string            `json:"disk_config,omitempty"`
	AccessIPv4 *string            `json:"access_ipv4,omitempty"`
	AccessIPv6 *string            `json:"access_ipv6,omitempty"`
	// An empty KeyName or UserData removes the server's.
	KeyName  *string `json:"key_name,omitempty"`
	UserData *string `json:"user_data,omitempty"`
	// Description counts only if Describe is set.
	Describe    bool    `json:"describe,omitempty"`
	Description *string `json:"description,omitempty"`
}

// Validate implements Validator.
func (r RebuildRequest) Validate() error {
	c := r.Changes
	return cmp.Or(r.ServerRequest.Validate(), cloud.CheckName("name", *cmp.Or(c.Name, new("unchanged"))),
		checkShortIfSet("description", c.Description), checkShortIfSet("key_name", c.KeyName),
		cloud.CheckHostname(c.Hostname), checkShort("adminPass", r.AdminPass),
		checkMetadata(*cmp.Or(c.Metadata, new(map[string]string))))
}

// These tasks replace a server's copy. Restore then starts the new one.
const (
	// PrepRebuild makes a new copy whole, while the guest still runs on the old one.
	PrepRebuild TaskKind[PrepRebuildArgs, None] = operation.StepPrepRebuild
	// SetAside seals a copy and stops its guest. Restore undoes it.
	SetAside TaskKind[SetAsideArgs, None] = operation.StepSetAside
)

// PrepRebuildArgs describes the new copy, and names the old.
type PrepRebuildArgs struct {
	NewCopy
	Replaces      string `json:"replaces"`
	KeepEphemeral bool   `json:"keep_ephemeral,omitempty"`
}

// SetAsideArgs names the copy to stop.
type SetAsideArgs struct {
	PowerOffArgs
	// EphemeralTo names a new copy that takes the ephemeral disk over.
	EphemeralTo string `json:"ephemeral_to,omitempty"`
}
