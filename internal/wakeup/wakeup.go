// Package wakeup wakes a goroutine without ever waiting for it.
package wakeup

// Signal is received from to wait for a ring. Rings that come before the last was heard count as one.
type Signal chan struct{}

// New returns a bell that has not rung.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (b Signal) Send() {
	select {
	case b <- struct{}{}:
	default:
	}
}
