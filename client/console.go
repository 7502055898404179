package client

import (
	"context"
	"errors"
	"net/http"
)

// ConsoleExchange is one request in a console session. If Input is set, it is typed into the guest, and Typed
// counts the bytes that the session typed before it. Otherwise the request asks for the output after the
// first Seen bytes.
type ConsoleExchange struct {
	Input []byte `json:"input,omitempty"`
	Typed int64  `json:"typed,omitempty"`
	Seen  int64  `json:"seen,omitempty"`
}

// ConsoleOutput is what the guest has printed. Seen is the offset at which Output ends. Ended, if set, says
// why the session is over.
type ConsoleOutput struct {
	Output []byte `json:"output,omitempty"`
	Seen   int64  `json:"seen"`
	Ended  string `json:"ended,omitempty"`
}

// Console is a guest's serial port. One goroutine may Read while another Writes.
type Console struct {
	exchange    func(ConsoleExchange) (ConsoleOutput, error)
	unread      []byte
	seen, typed int64
}

// Console attaches to a server's serial port until ctx ends. Anyone who was attached before is detached.
func (c *Client) Console(ctx context.Context, serverID string) (*Console, error) {
	opened, _, err := do[map[string]string](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("servers", serverID, "console"),
	})
	if err != nil {
		return nil, err
	}
	path := pathOf("servers", serverID, "console", opened["session"])
	return &Console{exchange: func(e ConsoleExchange) (ConsoleOutput, error) {
		reply, _, err := do[map[string]ConsoleOutput](ctx, c, call{
			method: http.MethodPost, service: ferryService, path: path, body: e,
		})
		return reply["console"], err
	}}, nil
}

// Read waits for output. Once the session has ended, its error says why.
func (c *Console) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		reply, err := c.exchange(ConsoleExchange{Seen: c.seen})
		if err != nil {
			return 0, err
		} else if len(reply.Output) == 0 && reply.Ended != "" {
			return 0, errors.New("the console has closed: " + reply.Ended)
		}
		c.unread, c.seen = reply.Output, reply.Seen
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// Write sends p to the guest as typed input.
func (c *Console) Write(p []byte) (int, error) {
	if _, err := c.exchange(ConsoleExchange{Input: p, Typed: c.typed}); err != nil {
		return 0, err
	}
	c.typed += int64(len(p))
	return len(p), nil
}
