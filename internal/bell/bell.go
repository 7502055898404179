// Package bell wakes a goroutine without ever waiting for it.
package bell

// Bell is received from to wait for a ring. Rings that come before the last was heard count as one.
type Bell chan struct{}

// New returns a bell that has not rung.
func New() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
