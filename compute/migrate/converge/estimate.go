package converge

import (
	"time"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

const (
	// switchover is what QEMU and libvirt add to the pause, beside sending the last of the memory.
	switchover = 50 * time.Millisecond
	// throttledPasses is how many passes a guest that outruns the link takes until it is throttled enough.
	throttledPasses = 10
)

// Forecast holds what an estimate rests on.
type Forecast struct {
	virt.GuestLoad
	// DiskBytes is sent before the memory.
	DiskBytes int64
	// LinkRate is in bytes a second.
	LinkRate      float64
	Budget, Limit time.Duration
	// Setup is the time that a migration takes beside sending.
	Setup time.Duration
}

// Estimate assumes that the guest keeps changing other pages and blocks at the measured rates. A guest that
// rewrites the same ones costs less.
func (f Forecast) Estimate() wire.MigrationEstimate {
	e := wire.MigrationEstimate{DirtyRate: f.DirtyRate, LinkRate: f.LinkRate}
	// The mirror holds a guest's writes back to what the link can carry beside the copy.
	rate := max(f.LinkRate-f.WriteRate, f.LinkRate/2)
	share, left := f.DirtyRate/rate, float64(f.UsedMemory)
	sent := float64(f.DiskBytes) + left
	if f.MustPause {
		e.WholeMemory, e.Pause = true, seconds(left/f.LinkRate)
	} else if share > minShrink {
		e.Throttled, e.Pause = true, f.Limit
		sent += throttledPasses * min(left, max(f.DirtyRate, rate))
	} else {
		for left *= share; left > rate*f.Budget.Seconds(); left *= share {
			sent += left
		}
		sent, e.Pause = sent+left, seconds(left/rate)
	}
	e.Bytes, e.Duration, e.Pause = int64(sent/rate*f.LinkRate), f.Setup+seconds(sent/rate), e.Pause+switchover
	return e
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
