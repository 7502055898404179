package operator

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ferry/ferry/client"
)

func adoptCommand() *cobra.Command {
	var options client.AdoptionOptions
	var yes bool
	cmd := waiting("adopt HOST...", "Make servers of a host's libvirt domains, without restarting them", func(s *session) error {
		if options.Domains = s.args[1:]; options.All == (len(options.Domains) > 0) {
			return errors.New("name the domains to adopt, or give --all")
		}
		return s.adopt(options, yes)
	})
	cmd.Use = "adopt HOST [--all | DOMAIN...]"
	cmd.Example = "  ferry host adopt host1 --all --dry-run\n  ferry host adopt host1 web1 db1 --yes"
	cmd.Flags().BoolVar(&options.All, "all", false, "adopt every domain that is not Ferry's")
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "show what would be adopted, and change nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (s *session) adopt(options client.AdoptionOptions, yes bool) error {
	if !yes && !options.DryRun {
		plan, _, err := s.api.Adopt(s.ctx, s.args[0], client.AdoptionOptions{All: options.All, Domains: options.Domains, DryRun: true})
		if err != nil {
			return err
		}
		s.note("%s", adoptionTable(plan, "would be adopted"))
		if err := s.confirm("From then on Ferry moves and deletes their disks. Adopt them?"); err != nil {
			return err
		}
	}
	adoptions, requestID, err := s.api.Adopt(s.ctx, s.args[0], options)
	if err != nil {
		return err
	}
	outcome, left := "adopted", 0
	if options.DryRun {
		outcome = "would be adopted"
	} else if s.noWait {
		outcome = "being adopted"
	}
	for i, a := range adoptions {
		if a.Refusal == "" && outcome == "adopted" {
			if _, err := s.api.Wait(s.ctx, client.Request{ID: requestID, ServerID: a.ServerID}, nil); err != nil {
				adoptions[i].Refusal = err.Error()
			}
		}
		if adoptions[i].Refusal != "" {
			left++
		}
	}
	if err := s.print(adoptions, adoptionTable(adoptions, outcome)); err != nil || left == 0 {
		return err
	}
	return fmt.Errorf("%d of %d domains cannot be adopted, and are left as they are", left, len(adoptions))
}

func adoptionTable(adoptions []client.Adoption, outcome string) table {
	t := table{{"DOMAIN", "FLAVOR", "OUTCOME"}}
	for _, a := range adoptions {
		if a.NewFlavor {
			a.Flavor += " (new)"
		}
		if a.Refusal != "" {
			t.add(a.Domain, "-", "refused: "+a.Refusal)
		} else {
			t.add(a.Domain, a.Flavor, outcome+" as "+a.Name)
		}
	}
	return t
}

// confirm asks, unless there is no terminal to ask on.
func (s *session) confirm(question string) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return errors.New("nothing was changed: give --yes to go ahead")
	}
	_, _ = fmt.Fprint(s.notes, question, " [y/N] ")
	answered := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-s.ctx.Done():
	}
	return errors.New("nothing was changed")
}
