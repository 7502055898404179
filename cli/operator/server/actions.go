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

// await follows a request that was accepted, unless the user would rather not wait.
func await(s *session.Session, request client.Request, refusal error) error {
	if refusal != nil || s.NoWait {
		return refusal
	}
	_, err := progress.Follow(s.Ctx, s.API, request, s.Notes)
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("stopped waiting; the work goes on. See `ferry server show %s`", request.ServerID)
	}
	return err
}

// act asks for something to be done to the server that the command names, and waits for it.
func act(s *session.Session, ask func(serverID string) (client.Request, error)) (serverID string, err error) {
	server, err := s.API.Server(s.Ctx, s.Args[0])
	if err != nil {
		return "", err
	}
	request, err := ask(server.ID)
	return server.ID, await(s, request, err)
}

// actAndShow acts on one server and shows it, or on several and sums them up.
func actAndShow(s *session.Session, ask func(serverID string) (client.Request, error)) error {
	if several(s) {
		return actOnEach(s, work{ask, func(id string) (string, error) { return status(s, id) }})
	}
	id, err := act(s, ask)
	if err != nil {
		return err
	}
	return showServer(s, id)
}

func actionCommand(
	name, short string, ask func(*client.Client, context.Context, string) (client.Request, error),
) *cobra.Command {
	return forServers(name, short, func(s *session.Session) error {
		return actAndShow(s, func(id string) (client.Request, error) { return ask(s.API, s.Ctx, id) })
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

// deleteServers prints, as JSON, the requests that were carried out.
func deleteServers(s *session.Session) error {
	ask := func(id string) (client.Request, error) { return s.API.DeleteServer(s.Ctx, id) }
	requests := []client.Request{}
	if !several(s) {
		var request client.Request
		_, err := act(s, func(id string) (_ client.Request, err error) { request, err = ask(id); return request, err })
		if err == nil {
			requests = append(requests, request)
		}
		return errors.Join(err, s.Print(requests))
	}
	outcomes, err := forEach(s, work{ask, func(string) (string, error) { return "deleted", nil }})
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
