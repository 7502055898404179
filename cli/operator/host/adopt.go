package host

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func adoptCommand() *cobra.Command {
	var options client.AdoptionOptions
	var yes bool
	cmd := session.WaitingCommand("adopt HOST...",
		"Make servers of a host's libvirt domains, without restarting them", func(s *session.Session) error {
			options.Domains = s.Args[1:]
			if options.All == (len(options.Domains) > 0) {
				return errors.New("name the domains to adopt, or give --all")
			}
			return adopt(s, options, yes)
		})
	cmd.Use = "adopt HOST [--all | DOMAIN...]"
	cmd.Example = "  ferry host adopt host1 --all --dry-run\n  ferry host adopt host1 web1 db1 --yes"
	cmd.Flags().BoolVar(&options.All, "all", false, "adopt every domain that is not Ferry's")
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "show what would be adopted, and change nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	return cmd
}

func adopt(s *session.Session, options client.AdoptionOptions, yes bool) error {
	if !yes && !options.DryRun {
		plan, _, err := s.API.Adopt(s.Ctx, s.Args[0],
			client.AdoptionOptions{All: options.All, Domains: options.Domains, DryRun: true})
		if err != nil {
			return err
		}
		s.Note("%s", adoptionTable(plan, "would be adopted"))
		if err := s.Confirm("From then on Ferry moves and deletes their disks. Adopt them?"); err != nil {
			return err
		}
	}
	adoptions, requestID, err := s.API.Adopt(s.Ctx, s.Args[0], options)
	if err != nil {
		return err
	}
	outcome, refused := "adopted", 0
	if options.DryRun {
		outcome = "would be adopted"
	} else if s.NoWait {
		outcome = "being adopted"
	}
	for i, a := range adoptions {
		if a.Refusal == "" && outcome == "adopted" {
			_, err := s.API.Wait(s.Ctx, client.Request{ID: requestID, ServerID: a.ServerID}, nil)
			if err != nil {
				adoptions[i].Refusal = err.Error()
			}
		}
		if adoptions[i].Refusal != "" {
			refused++
		}
	}
	err = s.Print(adoptions, adoptionTable(adoptions, outcome))
	if err != nil || refused == 0 {
		return err
	}
	return fmt.Errorf("%d of %d domains cannot be adopted, and are left as they are", refused, len(adoptions))
}

func adoptionTable(adoptions []client.Adoption, outcome string) output.Table {
	t := output.Table{{"DOMAIN", "FLAVOR", "OUTCOME"}}
	for _, a := range adoptions {
		if a.NewFlavor {
			a.Flavor += " (new)"
		}
		if a.Refusal != "" {
			t.Add(a.Domain, "-", "refused: "+a.Refusal)
		} else {
			t.Add(a.Domain, a.Flavor, outcome+" as "+a.Name)
		}
	}
	return t
}
