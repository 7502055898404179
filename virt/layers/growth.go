package layers

import (
	"errors"
	"fmt"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/qcow2"
	"github.com/ferry/ferry/virt"
)

// CheckGrowth fails unless each of a disk's files could grow to this size, since a move may merge the others
// into any of them.
func CheckGrowth(files []virt.File, size int64) error {
	for _, file := range files {
		if file.Format != cloud.Qcow2 {
			continue
		}
		// A simulated disk has no qcow2 header, and can always grow.
		err := qcow2.CheckGrowth(file.Path, size)
		if err != nil && !errors.Is(err, qcow2.ErrNotQcow2) {
			return fmt.Errorf("%s cannot grow: %w", file.Path, err)
		}
	}
	return nil
}
