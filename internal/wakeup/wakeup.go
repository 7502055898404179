// Package wakeup wakes a goroutine without ever waiting for it.
package wakeup

// Signal is a channel that a goroutine waits on. Several sends before the next receive count as one.
type Signal chan struct{}

// New returns a signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
