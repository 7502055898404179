package maintenance

import (
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/cloud/hostop"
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
func (p purpose) in(options *hostop.Options) (ref, digest *string) {
	switch p {
	case purposeScript:
		return &options.Script, &options.ScriptDigest
	case purposeCheck:
		return &options.Check, &options.CheckDigest
	}
	return &options.Life.Script, &options.Life.Digest
}

func (p purpose) pin(read *gorm.DB, options *hostop.Options) error {
	ref, digest := p.in(options)
	if *ref == "" {
		return nil
	}
	pin, err := store.PinScript(read, *ref, *digest)
	*ref, *digest = pin.Ref, pin.Digest
	return err
}

// pinScripts settles the texts, so that every host gets the same.
func pinScripts(read *gorm.DB, options *hostop.Options) error {
	for _, p := range purposes {
		if err := p.pin(read, options); err != nil {
			return err
		}
	}
	return nil
}

// staleScriptError is the verdict on a script whose text has gone from the catalogue.
type staleScriptError struct{ error }

func (s staleScriptError) Unwrap() error { return s.error }

// confirm makes sure that the catalogue still has the text of an upkeep that began at a time.
func (p purpose) confirm(read *gorm.DB, options *hostop.Options, began time.Time) error {
	ref, digest := p.in(options)
	planned, hadDigest := *ref, *digest != ""
	err := p.pin(read, options)
	// Without a digest, the text is the planned one if it was added before the upkeep began.
	if err == nil && planned != "" && !hadDigest {
		_, err = db.One[fleetdb.Script](read.Select("name").Where("digest = ? AND created_at <= ?", *digest, began.UTC()), store.ScriptReplaced(planned))
	}
	if !isRefusal(err) {
		return err
	}
	option := map[purpose]string{purposeScript: "--script NAME", purposeCheck: "--check NAME", purposeLife: "--life SIGN"}[p]
	return staleScriptError{fault.New(fault.Conflict, "%v Say what is to run instead: resume with %s.", store.ScriptReplaced(planned), option)}
}

func (w *worker) pinned(read *gorm.DB, p purpose) (execution.PinnedScript, error) {
	options := w.options
	err := p.confirm(read, &options, w.hostOp.CreatedAt)
	ref, digest := p.in(&options)
	return execution.PinnedScript{Ref: *ref, Digest: *digest}, err
}

func (w *worker) requireScripts(read *gorm.DB) error {
	for _, p := range purposes {
		if _, err := w.pinned(read, p); err != nil {
			return err
		}
	}
	return nil
}
