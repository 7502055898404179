package operator

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

// await follows a request that was accepted, unless the user would rather not wait.
func (s *session) await(request client.Request, refusal error) error {
	if refusal != nil || s.noWait {
		return refusal
	}
	_, err := Follow(s.ctx, s.api, request, s.notes)
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("stopped waiting; the work goes on. See `ferry server show %s`", request.ServerID)
	}
	return err
}

// act asks for something to be done to the server that the command names, and waits for it.
func (s *session) act(ask func(serverID string) (client.Request, error)) (serverID string, err error) {
	server, err := s.api.Server(s.ctx, s.args[0])
	if err != nil {
		return "", err
	}
	return server.ID, s.await(ask(server.ID))
}

// actAndShow acts on one server and shows it, or on several and sums them up.
func (s *session) actAndShow(ask func(serverID string) (client.Request, error)) error {
	if s.several() {
		return s.actOnEach(work{ask, s.status})
	}
	id, err := s.act(ask)
	if err != nil {
		return err
	}
	return s.showServer(id)
}

func actionCommand(name, short string, ask func(*client.Client, context.Context, string) (client.Request, error)) *cobra.Command {
	return forServers(name, short, func(s *session) error {
		return s.actAndShow(func(id string) (client.Request, error) { return ask(s.api, s.ctx, id) })
	})
}

func rebootCommand() *cobra.Command {
	var hard bool
	cmd := actionCommand("reboot", "Restart servers", func(api *client.Client, ctx context.Context, id string) (client.Request, error) {
		return api.Reboot(ctx, id, hard)
	})
	cmd.Flags().BoolVar(&hard, "hard", false, "cut the power rather than ask the guest to shut down")
	return cmd
}

// deleteServers prints, as JSON, the requests that were carried out.
func (s *session) deleteServers() error {
	ask := func(id string) (client.Request, error) { return s.api.DeleteServer(s.ctx, id) }
	requests := []client.Request{}
	if !s.several() {
		var request client.Request
		_, err := s.act(func(id string) (_ client.Request, err error) { request, err = ask(id); return request, err })
		if err == nil {
			requests = append(requests, request)
		}
		return errors.Join(err, s.print(requests))
	}
	outcomes, err := s.forEach(work{ask, func(string) (string, error) { return "deleted", nil }})
	if err != nil {
		return err
	}
	for _, o := range outcomes {
		if o.Error == "" {
			requests = append(requests, o.Request)
		}
	}
	return s.summarise(outcomes, requests)
}
