package guest

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/backoff"
)

// serialLength is how much of a disk's serial virtio shows to a guest.
const serialLength = 20

// Volume is what a guest with the workload Records says of a volume, to which it appends records too.
type Volume struct {
	Device string
	// Checksum is that of the random data which the first guest wrote, or BAD if that has changed.
	Checksum string
	// Found counts the records that the volume had when the guest got it, and Wrote is the latest on it.
	Found, Wrote, SizeMiB int
}

// LastVolume returns what a console log says of a volume since the guest last got it.
func LastVolume(console, id string) (v Volume) {
	for line := range strings.Lines(console) {
		rest, about := strings.CutPrefix(line, "VOLUME "+id[:serialLength]+" ")
		switch {
		case !about || !strings.HasSuffix(line, "\n"):
		case strings.HasPrefix(rest, "device="):
			v = Volume{}
			_, _ = fmt.Sscanf(rest, "device=%s checksum=%s found=%d", &v.Device, &v.Checksum, &v.Found)
		default:
			_, _ = fmt.Sscanf(rest, "wrote=%d size_mib=%d", &v.Wrote, &v.SizeMiB)
		}
	}
	return v
}

// AwaitVolume polls the console log until the guest has written a record to a volume beyond the given one.
func AwaitVolume(
	ctx context.Context, readConsole func(context.Context) (string, error), id string, beyond int,
) (Volume, error) {
	for deadline := time.Now().Add(bootTimeout); ; {
		console, err := readConsole(ctx)
		if v := LastVolume(console, id); err != nil || v.Wrote > beyond {
			return v, err
		} else if time.Now().After(deadline) {
			return v, fmt.Errorf("the guest does not write to volume %s; its console ends with:\n%s",
				id, console[max(len(console)-2000, 0):])
		} else if err := backoff.Sleep(ctx, 50*time.Millisecond); err != nil {
			return v, err
		}
	}
}
