package dev

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/ferry/ferry/internal/unixsocket"
)

// Other processes reach the hosts of a running cloud through one socket: the minions' systemctl, the fence
// agent, and `ferry dev fail` and `mend`.

const controlSocket = "control.sock"

// The verbs that are not systemctl's.
const (
	verbFail  = "fail"
	verbMend  = "mend"
	verbPower = "power-status"
)

type controlRequest struct{ Host, Verb, Argument string }

type controlReply struct{ Output, Error string }

func control(ctx context.Context, socket string, request controlRequest) (output string, err error) {
	conn, err := unixsocket.Dial(ctx, socket)
	if err != nil {
		return "", fmt.Errorf("no `ferry dev` is running in that directory: %w", err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var reply controlReply
	if err := cmp.Or(json.NewEncoder(conn).Encode(request), json.NewDecoder(conn).Decode(&reply)); err != nil {
		return "", cmp.Or(ctx.Err(), fmt.Errorf("`ferry dev` did not answer: %w", err))
	} else if reply.Error != "" {
		return reply.Output, errors.New(reply.Error)
	}
	return reply.Output, nil
}

func (c *cloud) serveControl() error {
	listener, err := unixsocket.Listen(c.path("run", controlSocket))
	if err != nil {
		return err
	}
	c.onStop(background(func(ctx context.Context) {
		var handlers sync.WaitGroup
		defer handlers.Wait()
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			handlers.Go(func() {
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				c.handleControl(ctx, conn)
			})
		}
	}))
	return nil
}

func (c *cloud) handleControl(ctx context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var request controlRequest
	if json.NewDecoder(conn).Decode(&request) != nil {
		return
	}
	reply := func(output string, err error) {
		r := controlReply{Output: output}
		if err != nil {
			r.Error = err.Error()
		}
		_ = json.NewEncoder(conn).Encode(r)
	}
	m := c.machines[request.Host]
	if m == nil {
		reply("", fmt.Errorf("there is no host %q: this cloud has host1 to %s", request.Host, hostName(c.hosts-1)))
		return
	} else if request.Verb == verbMend {
		reply(c.mend(ctx, m))
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch request.Verb {
	case verbFail:
		reply(c.failHost(m, request.Argument))
	case verbPower:
		reply(map[bool]string{true: "OFF", false: "ON"}[m.off], nil)
	default:
		c.systemctl(m, request, reply)
	}
}
