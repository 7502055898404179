package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// await follows an accepted request to its end, unless --no-wait was given. If the request failed, it returns
// requestErr.
func await(s *session.Session, request client.Request, requestErr error) error {
	if requestErr != nil || s.NoWait {
		return requestErr
	}
	_, err := progress.Follow(s.Ctx, s.API, request, s.Notes)
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("stopped waiting; the work goes on. See `ferry server show %s`", request.ServerID)
	}
	return err
}

// act sends a request for the server that the command names, and waits for its work to end.
func act(s *session.Session, send func(serverID string) (client.Request, error)) (serverID string, err error) {
	server, err := s.API.Server(s.Ctx, s.Args[0])
	if err != nil {
		return "", err
	}
	request, err := send(server.ID)
	return server.ID, await(s, request, err)
}

// actAndShow sends a request for each of the command's servers. It then shows the server if there is one, or
// a summary if there are several.
func actAndShow(s *session.Session, send func(serverID string) (client.Request, error)) error {
	if isBatch(s) {
		return actOnEach(s, serverAction{send, func(id string) (string, error) { return serverStatus(s, id) }})
	}
	id, err := act(s, send)
	if err != nil {
		return err
	}
	return showServer(s, id)
}

func actionCommand(
	name, short string, send func(*client.Client, context.Context, string) (client.Request, error),
) *cobra.Command {
	return multiServerCommand(name, short, func(s *session.Session) error {
		return actAndShow(s, func(id string) (client.Request, error) { return send(s.API, s.Ctx, id) })
	})
}

func rebootCommand() *cobra.Command {
	var hard bool
	cmd := actionCommand("reboot", "Restart servers",
		func(api *client.Client, ctx context.Context, id string) (client.Request, error) {
			return api.Reboot(ctx, id, hard)
		})
	cmd.Flags().BoolVar(&hard, "hard", false, "cut the power rather than ask the guest to shut down")
	return cmd
}

// deleteServers deletes the command's servers. Its JSON output lists the requests that succeeded.
func deleteServers(s *session.Session) error {
	send := func(id string) (client.Request, error) { return s.API.DeleteServer(s.Ctx, id) }
	requests := []client.Request{}
	if !isBatch(s) {
		var request client.Request
		_, err := act(s, func(id string) (_ client.Request, err error) {
			request, err = send(id)
			return request, err
		})
		if err == nil {
			requests = append(requests, request)
		}
		return errors.Join(err, s.Print(requests))
	}
	outcomes, err := forEach(s, serverAction{send, func(string) (string, error) { return "deleted", nil }})
	if err != nil {
		return err
	}
	for _, o := range outcomes {
		if o.Error == "" {
			requests = append(requests, o.Request)
		}
	}
	return summarise(s, outcomes, requests)
}
