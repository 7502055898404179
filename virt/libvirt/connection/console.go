package connection

import (
	"context"
	"io"
	"sync"

	lv "github.com/digitalocean/go-libvirt"
)

// Console has a connection of its own, since only closing that ends the stream.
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
	hangUp := sync.OnceFunc(conn.close)
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	return conn.DomainOpenConsoleBidirectional(domain, nil, input, output, uint32(lv.DomainConsoleForce))
}
