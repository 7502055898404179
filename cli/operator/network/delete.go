package network

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// deletion describes a command that deletes one kind of resource.
type deletion[T any] struct {
	use, short, kind string
	collection       func(*client.Client) client.Collection[T]
	id               func(T) string
	// before, if set, prepares each resource for its deletion.
	before func(*session.Session, T) error
}

// command finds everything that the arguments name before it deletes any, and asks first on a terminal.
func (d deletion[T]) command() *cobra.Command {
	cmd := session.Command(d.use, d.short, func(s *session.Session) error {
		var found []T
		for _, name := range s.Args {
			item, err := d.collection(s.API).Find(s.Ctx, name)
			if err != nil {
				return err
			} else if !slices.ContainsFunc(found, func(other T) bool { return d.id(other) == d.id(item) }) {
				found = append(found, item)
			}
		}
		if sure, _ := s.Flags.GetBool("yes"); !sure && s.CanAsk() {
			question := fmt.Sprintf("Delete the %s %s?", d.kind, strings.Join(s.Args, ", "))
			if err := s.Confirm(output.Printable(question)); err != nil {
				return err
			}
		}
		var failures []error
		deleted := []T{}
		for _, item := range found {
			if err := d.remove(s, item); err != nil {
				failures = append(failures, err)
			} else {
				deleted = append(deleted, item)
			}
		}
		return errors.Join(append(failures, s.Print(deleted))...)
	})
	cmd.Flags().BoolP("yes", "y", false, "on a terminal, do not ask first")
	return cmd
}

func (d deletion[T]) remove(s *session.Session, item T) error {
	if d.before != nil {
		if err := d.before(s, item); err != nil {
			return err
		}
	}
	return d.collection(s.API).Delete(s.Ctx, d.id(item))
}
