package fleet

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/natural"
)

func keyCommand() *cobra.Command {
	var state string
	list := session.Command("list", "List the minions' keys", func(s *session.Session) error {
		keys, err := s.API.MinionKeys(s.Ctx)
		if err != nil {
			return err
		}
		if !slices.Contains([]string{"", "pending", "accepted", "rejected", "denied"}, state) {
			return fmt.Errorf("--state is %q, but must be pending, accepted, rejected or denied", state)
		}
		return printKeys(s,
			slices.DeleteFunc(keys, func(k client.MinionKey) bool { return state != "" && k.State != state }))
	})
	list.Flags().StringVar(&state, "state", "", "list only those in this `STATE`: pending, accepted, rejected or denied")
	cmd := &cobra.Command{Use: "key", Short: "Decide which minions may connect"}
	cmd.Example = "  ferry key list\n  ferry key accept host1"
	cmd.AddCommand(list, tokenCommand(),
		keyDecision{
			"accept", "accepted", "Accept keys; a glob takes only pending ones", true, (*client.Client).AcceptKeys,
		}.command(),
		keyDecision{
			"reject", "rejected", "Refuse keys, and cut their connections; a glob takes only pending ones",
			true, (*client.Client).RejectKeys,
		}.command(),
		keyDecision{
			"delete", "deleted", "Forget keys, and cut their connections", false, (*client.Client).DeleteKeys,
		}.command(),
		session.Command("master", "Show each cluster's master and its fingerprint", listMasters))
	return cmd
}

func printKeys(s *session.Session, keys []client.MinionKey) error {
	slices.SortStableFunc(keys, func(a, b client.MinionKey) int { return natural.Compare(a.Name, b.Name) })
	t := output.Table{{"NAME", "STATE", "CLUSTER", "FROM", "FINGERPRINT", "CONFLICT"}}
	for _, k := range keys {
		conflict := ""
		if k.Conflict != "" {
			conflict = "cloned: " + k.Conflict
		} else if k.State == "denied" {
			conflict = "another key had this name"
		}
		t.Add(k.Name, k.State, k.Cluster, k.Address, k.Fingerprint, conflict)
	}
	return s.Print(keys, t)
}

type keyDecision struct {
	verb, result, short string
	globTakesPending    bool
	decide              func(*client.Client, context.Context, ...client.KeyRef) error
}

func (d keyDecision) command() *cobra.Command {
	var fingerprint string
	cmd := session.Command(d.verb+" NAME...", d.short, func(s *session.Session) error {
		keys, err := s.API.MinionKeys(s.Ctx)
		if err != nil {
			return err
		}
		var chosen []client.MinionKey
		var refs []client.KeyRef
		for _, name := range s.Args {
			picked, err := d.pick(keys, name, strings.ToLower(fingerprint))
			if err != nil {
				return err
			}
			for _, key := range picked {
				key.State, key.Conflict = d.result, ""
				if !slices.Contains(refs, key.KeyRef) {
					chosen, refs = append(chosen, key), append(refs, key.KeyRef)
				}
			}
		}
		if err := d.decide(s.API, s.Ctx, refs...); err != nil {
			return err
		}
		return printKeys(s, chosen)
	})
	cmd.Flags().StringVar(&fingerprint, "fingerprint", "", "take only the key whose `FINGERPRINT` starts so")
	return cmd
}

func (d keyDecision) pick(keys []client.MinionKey, name, fingerprint string) (picked []client.MinionKey, err error) {
	isGlob := strings.ContainsAny(name, "*?[")
	for _, key := range keys {
		matched, err := path.Match(name, key.Name)
		if err != nil {
			return nil, fmt.Errorf("%q is not a glob: %w", name, err)
		}
		if matched && strings.HasPrefix(key.Fingerprint, fingerprint) &&
			(!isGlob || !d.globTakesPending || key.State == "pending") {
			picked = append(picked, key)
		}
	}
	switch {
	case len(picked) == 0 && fingerprint != "":
		return nil, fmt.Errorf("no key to %s matches %q and has the fingerprint %s; see `ferry key list`",
			d.verb, name, fingerprint)
	case len(picked) == 0:
		return nil, fmt.Errorf("no key to %s matches %q; see `ferry key list`", d.verb, name)
	case len(picked) > 1 && !isGlob:
		text := fmt.Sprintf("%d keys have the name %s; pick one with --fingerprint:", len(picked), name)
		for _, key := range picked {
			text += fmt.Sprintf("\n  %s  %s, from %s", key.Fingerprint, key.State, key.Address)
		}
		return nil, errors.New(text)
	}
	return picked, nil
}

func tokenCommand() *cobra.Command {
	var request client.EnrolmentRequest
	cmd := session.Command("token [NAME]",
		"Make a token for minion.token, which has one key accepted unattended", func(s *session.Session) error {
			request.Name = strings.Join(s.Args, "")
			enrolment, err := s.API.NewEnrolment(s.Ctx, request)
			if err != nil {
				return err
			}
			s.Note("It can be used once, until %s.", output.LocalTime(enrolment.ExpiresAt))
			return s.Print(enrolment, output.Table{{enrolment.Token}})
		})
	cmd.Flags().StringVar(&request.Cluster, "cluster", "",
		"the `CLUSTER` that the minion joins (default the API's fleet.cluster)")
	cmd.Flags().Var(session.SecondsFlag{Seconds: &request.LifeSeconds}, "valid-for",
		"how long it can be used (default 1h)")
	return cmd
}

func listMasters(s *session.Session) error {
	masters, err := s.API.Masters(s.Ctx)
	if err != nil {
		return err
	}
	t := output.Table{{"CLUSTER", "STATE", "FINGERPRINT"}}
	for _, m := range masters {
		t.Add(m.Cluster, map[bool]string{true: "up", false: "down"}[m.Up], m.Fingerprint)
	}
	return s.Print(masters, t)
}
