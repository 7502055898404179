package server

import (
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// AwaitAndShow follows a request that another command has sent, and then shows its server. If the request
// failed, it returns requestErr.
func AwaitAndShow(s *session.Session, request client.Request, requestErr error) error {
	if err := await(s, request, requestErr); err != nil {
		return err
	}
	return showServer(s, request.ServerID)
}
