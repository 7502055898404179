package apitest

import "net/http"

// Standby returns the status of the server's standby.
func (s Server) Standby() Reply {
	return s.Get("/ferry/v1/servers/" + s.ID + "/standby").Want(http.StatusOK).Part("standby")
}
