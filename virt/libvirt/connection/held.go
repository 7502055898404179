package connection

import (
	"context"
	"time"

	lv "github.com/digitalocean/go-libvirt"
)

// Held is a session that is kept across calls. libvirt ties a migration to the connection that began it, and
// gives the migration up when that connection closes.
type Held struct {
	client  *Client
	session *session
}

// Hold returns a session for the caller alone, who must close it.
func (c *Client) Hold(ctx context.Context) (*Held, error) {
	held := &Held{client: c}
	return held, c.withWatchdog(ctx, SlowCall, func(limit context.Context) (err error) {
		if err := c.subscribe(limit); err != nil {
			return err
		}
		held.session, err = c.getSession(limit)
		return err
	})
}

// Call makes requests that may last the given multiple of libvirt.timeout. After a call that was given up,
// every later one fails.
func (h *Held) Call(ctx context.Context, timeouts time.Duration, fn func(*lv.Libvirt) error) error {
	return h.client.withWatchdog(ctx, timeouts, func(limit context.Context) error {
		stop := context.AfterFunc(limit, h.session.interrupt)
		err := fn(h.session.Libvirt)
		if !stop() {
			return context.Cause(limit)
		}
		return err
	})
}

// Close ends the session.
func (h *Held) Close() { h.client.drop(h.session) }
