package connection

import (
	"context"
	"io"
	"sync"

	lv "github.com/digitalocean/go-libvirt"
)

// Console attaches to a guest's serial console. It uses a connection of its own, since the stream can be
// ended only by closing the connection.
func (c *Client) Console(ctx context.Context, id string, input io.Reader, output io.Writer) error {
	domain, err := DomainOf(id)
	if err != nil {
		return err
	}
	opening, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	conn, err := dial(opening, c.uri)
	if err != nil {
		return unreachable(err)
	}
	disconnect := sync.OnceFunc(conn.close)
	defer disconnect()
	defer context.AfterFunc(ctx, disconnect)()
	return conn.DomainOpenConsoleBidirectional(domain, nil, input, output, uint32(lv.DomainConsoleForce))
}
