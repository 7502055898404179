package upkeep

import (
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// purpose is what a script is for, and the name of its option. The values are stored.
type purpose string

const (
	purposeScript purpose = "script"
	purposeCheck  purpose = "check"
	purposeLife   purpose = "life"
)

var purposes = []purpose{purposeScript, purposeCheck, purposeLife}

// in finds the script in the terms. ref is "" if they have none.
func (p purpose) in(terms *cloud.UpkeepTerms) (ref, digest *string) {
	switch p {
	case purposeScript:
		return &terms.Script, &terms.ScriptDigest
	case purposeCheck:
		return &terms.Check, &terms.CheckDigest
	}
	return &terms.Life.Script, &terms.Life.Digest
}

func (p purpose) pin(read *gorm.DB, terms *cloud.UpkeepTerms) error {
	ref, digest := p.in(terms)
	if *ref == "" {
		return nil
	}
	pin, err := store.PinScript(read, *ref, *digest)
	*ref, *digest = pin.Ref, pin.Digest
	return err
}

// pinScripts settles the texts, so that every host gets the same.
func pinScripts(read *gorm.DB, terms *cloud.UpkeepTerms) error {
	for _, p := range purposes {
		if err := p.pin(read, terms); err != nil {
			return err
		}
	}
	return nil
}

// stale is the verdict on a script whose text has gone from the catalogue.
type stale struct{ error }

func (s stale) Unwrap() error { return s.error }

// confirm makes sure that the catalogue still has the text of an upkeep that began at a time.
func (p purpose) confirm(read *gorm.DB, terms *cloud.UpkeepTerms, began time.Time) error {
	ref, digest := p.in(terms)
	planned, hadDigest := *ref, *digest != ""
	err := p.pin(read, terms)
	// Without a digest, the text is the planned one if it was added before the upkeep began.
	if err == nil && planned != "" && !hadDigest {
		_, err = db.One[db.FleetScript](read.Select("name").Where("digest = ? AND created_at <= ?", *digest, began.UTC()), store.ScriptReplaced(planned))
	}
	if !isVerdict(err) {
		return err
	}
	option := map[purpose]string{purposeScript: "--script NAME", purposeCheck: "--check NAME", purposeLife: "--life SIGN"}[p]
	return stale{fault.New(fault.Conflict, "%v Say what is to run instead: resume with %s.", store.ScriptReplaced(planned), option)}
}

func (w *worker) pinned(read *gorm.DB, p purpose) (cloud.PinnedScript, error) {
	terms := w.terms
	err := p.confirm(read, &terms, w.upkeep.CreatedAt)
	ref, digest := p.in(&terms)
	return cloud.PinnedScript{Ref: *ref, Digest: *digest}, err
}

func (w *worker) requireScripts(read *gorm.DB) error {
	for _, p := range purposes {
		if _, err := w.pinned(read, p); err != nil {
			return err
		}
	}
	return nil
}
