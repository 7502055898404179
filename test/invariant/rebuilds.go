package invariant

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
)

// shelves checks that exactly the shelved servers have a shelf, and that all of its images are there.
func (c *check) shelves() error {
	read := c.DB.Read(c.ctx)
	for _, r := range c.records {
		if !slices.ContainsFunc(r.operations, func(op operationdb.Operation) bool {
			return op.Action == cloud.ActionShelve
		}) {
			continue
		}
		shelf, shelfErr := serverdb.ShelfOf(read, r.ID)
		kept, err := db.All[catalogdb.Image](read.
			Where("visibility <> 'deleted' AND name LIKE '%-shelved%' AND INSTR(properties, ?) > 0", r.ID))
		if err := cmp.Or(shelfErr, err); err != nil {
			return err
		}
		whole := (len(kept) > 0 || r.Flavor.RootOnVolume && shelf.ServerID != "") && len(kept) == len(shelf.Images()) &&
			!slices.ContainsFunc(kept, func(image catalogdb.Image) bool { return image.Status != "active" })
		if r.VMState.IsShelved() && !whole {
			c.fail("lost data: the shelved %s lacks an image of a disk", r.ID)
		} else if !r.VMState.IsShelved() && (shelf.ServerID != "" || len(kept) > 0) {
			c.fail("leftover: %s is %s, but has a shelf or its images", r.ID, r.VMState)
		}
	}
	return nil
}

func generationOf(copyID string) int64 {
	text, _, _ := strings.Cut(copyID, "-")
	generation, _ := strconv.ParseInt(text, 10, 64)
	return generation
}

// rebuiltBetween reports whether the later copy comes from a rebuild that gave up the earlier one's writes. A rebuild
// that was undone excuses only its own copy.
func (r *record) rebuiltBetween(earlier, later string) bool {
	return slices.ContainsFunc(r.operations, func(op operationdb.Operation) bool {
		return op.Kind == operation.Rebuild.Kind && generationOf(earlier) < op.Generation &&
			(op.Generation == generationOf(later) || op.Generation < generationOf(later) && op.State == operationdb.Done)
	})
}

// ofFailedRebuild reports whether a copy was made by a rebuild that was undone.
func (r *record) ofFailedRebuild(copyID string) bool {
	return slices.ContainsFunc(r.operations, func(op operationdb.Operation) bool {
		return op.Kind == operation.Rebuild.Kind && op.Generation == generationOf(copyID) && op.Failure != nil
	})
}
