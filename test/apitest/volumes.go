package apitest

import (
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"
)

// Volume is one volume, or one snapshot of a volume, as one user sees it.
type Volume struct {
	User
	ID string
	// kind is "volume" or "snapshot".
	kind string
}

// OnVolumes is the user at the microversion of Cinder's API that extends an attached volume.
func (u User) OnVolumes() User { return u.At("").With("OpenStack-API-Version: volume 3.42") }

// VolumeByID names a volume that exists.
func (u User) VolumeByID(id string) Volume { return Volume{u.OnVolumes(), id, "volume"} }

// AskForVolume requests a volume. fields is the JSON inside its object.
func (u User) AskForVolume(fields string) Reply {
	return u.OnVolumes().Post("/volume/v3/volumes", `{"volume": {`+fields+"}}")
}

// CreateVolume requests a volume, which must be accepted, and does not wait for it.
func (u User) CreateVolume(fields string) Volume {
	u.T.Helper()
	return u.VolumeByID(u.AskForVolume(fields).Want(http.StatusAccepted).Text("volume/id"))
}

// NewVolume makes a volume, and waits until it is available.
func (u User) NewVolume(fields string) Volume {
	u.T.Helper()
	return u.CreateVolume(fields).Becomes("available")
}

// Path is the volume's address.
func (v Volume) Path() string { return "/volume/v3/" + v.kind + "s/" + v.ID }

// As is the volume as another user sees it.
func (v Volume) As(u User) Volume { return Volume{u.OnVolumes(), v.ID, v.kind} }

// Show returns the volume's object.
func (v Volume) Show() Reply { return v.Get(v.Path()).Want(http.StatusOK).Part(v.kind) }

// Act posts an action.
func (v Volume) Act(body string) Reply { return v.Post(v.Path()+"/action", body) }

// Extend asks for a new size.
func (v Volume) Extend(gib int) Reply { return v.Act(JSONf(`{"os-extend": {"new_size": %s}}`, gib)) }

// Becomes waits until the status shows no work under way, and requires that it is then the one given.
func (v Volume) Becomes(status string) Volume {
	v.T.Helper()
	var shown string
	Until(v.T, "the "+v.kind+" is "+status, func() bool {
		shown = v.Show().Text("status")
		return shown == status ||
			shown != "maintenance" && (!strings.HasSuffix(shown, "ing") || strings.HasPrefix(shown, "error"))
	})
	if shown != status {
		require.Equal(v.T, status, shown, "%s", v.Get("/volume/v3/messages/"+v.ID).Body)
	}
	return v
}

// Fault says why the latest operation failed.
func (v Volume) Fault() string {
	return v.Get("/volume/v3/messages/" + v.ID).Want(http.StatusOK).Text("message/user_message")
}

// AskForSnapshot requests a snapshot, even of a volume that is attached.
func (v Volume) AskForSnapshot(name string) Reply {
	return v.Post("/volume/v3/snapshots", JSONf(`{"snapshot": {"volume_id": %s, "name": %s, "force": true}}`, v.ID, name))
}

// Snapshot takes a snapshot, and waits until it is available.
func (v Volume) Snapshot(name string) Volume {
	v.T.Helper()
	id := v.AskForSnapshot(name).Want(http.StatusAccepted).Text("snapshot/id")
	return Volume{v.User, id, "snapshot"}.Becomes("available")
}

// AskToDelete requests the deletion. query is "" or starts with a question mark.
func (v Volume) AskToDelete(query string) Reply { return v.Do(http.MethodDelete, v.Path()+query, "") }

// Gone waits until the volume has been deleted.
func (v Volume) Gone() {
	v.T.Helper()
	Until(v.T, "the "+v.kind+" is gone", func() bool {
		reply := v.Get(v.Path())
		require.NotContains(v.T, string(reply.Body), "error_deleting")
		return reply.Status == http.StatusNotFound
	})
}

// Delete deletes the volume with its snapshots, and waits for that.
func (v Volume) Delete() {
	v.T.Helper()
	v.AskToDelete(map[string]string{"volume": "?cascade=true"}[v.kind]).Want(http.StatusAccepted)
	v.Gone()
}

// AskToAttach requests an attachment. more is extra JSON fields, starting with a comma.
func (s Server) AskToAttach(v Volume, more string) Reply {
	return s.At("2.84").Post("servers/"+s.ID+"/os-volume_attachments",
		JSONf(`{"volumeAttachment": {"volumeId": %s`, v.ID)+more+"}}")
}

// Attach attaches a volume, waits until it is in use, and returns its device.
func (s Server) Attach(v Volume) string {
	s.T.Helper()
	device := s.AskToAttach(v, "").Want(http.StatusOK).Text("volumeAttachment/device")
	v.Becomes("in-use")
	return device
}

// AskToDetach requests a detachment.
func (s Server) AskToDetach(v Volume) Reply {
	return s.Do(http.MethodDelete, "servers/"+s.ID+"/os-volume_attachments/"+v.ID, "")
}

// Detach detaches a volume, and waits until it is available.
func (s Server) Detach(v Volume) {
	s.T.Helper()
	s.AskToDetach(v).Want(http.StatusAccepted)
	v.Becomes("available")
}
