package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

const maxScriptBytes = 512 << 10

func noScript(ref string) error {
	return fault.New(fault.NotFound, "The catalogue has no script %.220q; see `ferry script list`.", ref)
}

// AddScript stores the next version of a script. If the content equals the latest version's, it returns that
// version instead.
func (s *Store) AddScript(
	ctx context.Context, by cloud.Caller, name string, body []byte,
) (script fleetdb.Script, err error) {
	if err := checkScript(name, body); err != nil {
		return script, err
	}
	digest := protocol.Digest(body)
	err = s.write(ctx, func(c *change) (err error) {
		script, err = db.One[fleetdb.Script](c.tx.Where("name = ?", name).Order("version DESC"), nil)
		if err != nil || script.Digest == digest {
			return err
		}
		script = fleetdb.Script{
			Name: name, Version: script.Version + 1, Digest: digest, Size: int64(len(body)), Author: by.UserName, Body: body,
		}
		return cmp.Or(c.tx.Create(&script).Error, c.changeRoster(),
			c.record(by, "script", name, "add", fmt.Sprintf("version %d, SHA-256 %s", script.Version, digest)))
	})
	return script, err
}

func checkScript(name string, body []byte) error {
	firstLine, _, _ := bytes.Cut(body, []byte("\n"))
	switch {
	case !config.IsName(name):
		return fault.New(fault.Invalid, "A script's name must be %s.", config.NameRule)
	case len(body) == 0:
		return fault.New(fault.Invalid, "The script is empty.")
	case len(body) > maxScriptBytes:
		return fault.New(fault.TooLarge, "The script has %d bytes; the limit is %d KiB.", len(body), maxScriptBytes>>10)
	case bytes.IndexByte(firstLine, 0) >= 0:
		return fault.New(fault.Invalid, "The script's first line is not text: it is a compiled program, or UTF-16.")
	case bytes.HasPrefix(body, []byte("\ufeff")):
		return fault.New(fault.Invalid,
			"The script starts with a byte order mark, which would hide its #! line. Save it without one.")
	case bytes.HasSuffix(firstLine, []byte("\r")):
		return fault.New(fault.Invalid,
			"The script has Windows line endings, which a shell would take as part of each command. Save it with LF.")
	}
	return nil
}

// Scripts lists every version of every script, without its content.
func (s *Store) Scripts(ctx context.Context) ([]fleetdb.Script, error) {
	return db.All[fleetdb.Script](s.db.Read(ctx).Omit("body").Order("name, version"))
}

// Script returns NAME's latest version, or the one that NAME@VERSION names.
func (s *Store) Script(ctx context.Context, ref string) (fleetdb.Script, error) {
	name, _, _ := strings.Cut(ref, "@")
	versions, err := db.All[ScriptVersion](s.db.Read(ctx).
		Model(&fleetdb.Script{}).Where("name = ?", name).Order("version"))
	found, findErr := findScript(versions, ref)
	if err := cmp.Or(err, findErr); err != nil {
		return fleetdb.Script{}, err
	}
	return db.One[fleetdb.Script](s.db.Read(ctx).Where("name = ? AND version = ?", name, found.Version), noScript(ref))
}

func findScript(versions []ScriptVersion, ref string) (ScriptVersion, error) {
	name, version, pinned := strings.Cut(ref, "@")
	for _, v := range slices.Backward(versions) {
		if v.Name == name && (!pinned || strconv.FormatInt(v.Version, 10) == version) {
			return v, nil
		}
	}
	return ScriptVersion{}, noScript(ref)
}

func findPinned(versions []ScriptVersion, pin execution.PinnedScript) (ScriptVersion, error) {
	name, _, _ := strings.Cut(pin.Ref, "@")
	for _, v := range slices.Backward(versions) {
		if v.Name == name && v.Digest == pin.Digest {
			return v, nil
		}
	}
	return ScriptVersion{}, ScriptReplaced(pin.Ref)
}

// ScriptReplaced is the error for a script whose text is no longer the one that was planned.
func ScriptReplaced(ref string) error {
	return fault.New(fault.Conflict, "The script %.220s has been deleted or replaced since it was planned.", ref)
}

// PinScript resolves NAME or NAME@VERSION to one version and its digest. Given a digest, it checks that the
// catalogue still has that text.
func PinScript(read *gorm.DB, ref, digest string) (execution.PinnedScript, error) {
	name, _, numbered := strings.Cut(ref, "@")
	versions, err := db.All[ScriptVersion](read.Model(&fleetdb.Script{}).Where("name = ?", name).Order("version"))
	pin := execution.PinnedScript{Ref: ref, Digest: digest}
	found, findErr := findScript(versions, ref)
	if digest != "" {
		found, findErr = findPinned(versions, pin)
	}
	pin.Digest = found.Digest
	if !numbered {
		pin.Ref = fmt.Sprint(name, "@", found.Version)
	}
	return pin, cmp.Or(err, fault.AsInvalid(findErr))
}

// ScriptBody returns the content that has a digest.
func (s *Store) ScriptBody(ctx context.Context, digest string) ([]byte, error) {
	script, err := db.One[fleetdb.Script](s.db.Read(ctx).Where("digest = ?", digest), noScript(digest))
	return script.Body, err
}

// DeleteScript removes all of a script's versions.
func (s *Store) DeleteScript(ctx context.Context, by cloud.Caller, name string) error {
	return s.write(ctx, func(c *change) error {
		open, err := db.All[fleetdb.Job](c.tx.Where("finished_at IS NULL AND script_digest <> ''"))
		for _, job := range open {
			if used, _, _ := strings.Cut(string(job.Args[0]), "@"); used == name {
				return fault.New(fault.Conflict, "Job %s still needs %s. Wait for it, or cancel it.", job.UUID, name)
			}
		}
		deleted := c.tx.Where("name = ?", name).Delete(&fleetdb.Script{})
		err = cmp.Or(err, deleted.Error)
		if err != nil || deleted.RowsAffected == 0 {
			return cmp.Or(err, noScript(name))
		}
		return cmp.Or(c.changeRoster(),
			c.record(by, "script", name, "delete", fmt.Sprintf("%d versions", deleted.RowsAffected)))
	})
}
