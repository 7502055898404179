package client

import (
	"context"
	"errors"
	"net/http"
)

// ConsoleExchange types Input, which follows the session's first Typed bytes, or else asks for the output after Seen.
type ConsoleExchange struct {
	Input []byte `json:"input,omitempty"`
	Typed int64  `json:"typed,omitempty"`
	Seen  int64  `json:"seen,omitempty"`
}

// ConsoleOutput is what the guest has printed, up to Seen. Ended says why nothing more will come.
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

// Console attaches to a server's serial port until ctx ends, and takes it from whoever had it.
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

// Write types p.
func (c *Console) Write(p []byte) (int, error) {
	if _, err := c.exchange(ConsoleExchange{Input: p, Typed: c.typed}); err != nil {
		return 0, err
	}
	c.typed += int64(len(p))
	return len(p), nil
}
