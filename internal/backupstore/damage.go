package backupstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

const (
	isMissing = "is missing"
	// damagedSuffix names an empty object beside a corrupt one. The next backup stores that data again.
	damagedSuffix = ".damaged"
	// maxNamed is how many bad pieces a message names.
	maxNamed = 5
)

// badPiece is an object that is missing or corrupt. Its key names no host or path, so owners may read it.
type badPiece struct{ key, problem string }

func corrupt(key string) error { return badPiece{key, "is corrupt"} }

func (p badPiece) Error() string { return p.key + " " + p.problem }

func isBadPiece(err error) bool {
	_, is := errors.AsType[badPiece](err)
	return is
}

type damage struct{ cause *fault.Error }

func (d damage) Error() string { return d.cause.Error() }

func (d damage) Unwrap() error { return d.cause }

// IsDamage reports whether a backup was found to have a missing or corrupt piece. The message names it.
func IsDamage(err error) bool {
	_, is := errors.AsType[damage](err)
	return is
}

// damaged describes a backup that has count bad pieces, of which some are given.
func damaged(id string, count int, pieces ...error) error {
	var names []string
	for _, piece := range pieces {
		names = append(names, piece.Error())
	}
	slices.Sort(names)
	if count > len(names) {
		names = append(names, fmt.Sprintf("and %d more", count-len(names)))
	}
	return damage{fault.New(fault.Conflict, "backup %s is damaged: %s", id, strings.Join(names, "; "))}
}

// markDamaged keeps later backups from using an object. A store that cannot be written is left as it is.
func (c *session) markDamaged(ctx context.Context, key string) {
	_ = c.putRaw(ctx, key+damagedSuffix, nil)
}
