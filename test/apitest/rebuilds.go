package apitest

import (
	"net/http"

	"github.com/stretchr/testify/require"
)

// These are the request bodies of a rescue and a shelve.
const (
	Rescue   = `{"rescue": null}`
	Unrescue = `{"unrescue": null}`
	Shelve   = `{"shelve": null}`
	Offload  = `{"shelveOffload": null}`
	Unshelve = `{"unshelve": null}`
)

// RebuildFrom is the body of a rebuild. more is extra JSON fields, starting with a comma.
func RebuildFrom(image, more string) string {
	return JSONf(`{"rebuild": {"imageRef": %s`, image) + more + "}}"
}

// Rescues asks for a rescue from an image, or from the server's own if that is "", and waits for it to succeed.
func (s Server) Rescues(image string) {
	s.T.Helper()
	body := Rescue
	if image != "" {
		body = JSONf(`{"rescue": {"rescue_image_ref": %s}}`, image)
	}
	require.NotEmpty(s.T, s.Act(body).Want(http.StatusOK).Text("adminPass"))
	op := s.Settles("RESCUE")
	require.Equal(s.T, "done", op.Text("state"), "%s", op.Body)
}
