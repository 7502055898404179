package operator

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

type createFlags struct {
	flavor, image, zone, host string
	hints                     []string
	dryRun                    bool
}

func createCommand() *cobra.Command {
	var f createFlags
	cmd := waiting("create NAME", "Create a server", func(s *session) error { return s.createServer(f) })
	cmd.Example = "  ferry server create db1 --flavor m1.small --image debian\n" +
		"  ferry server create db2 --flavor m1.small --image debian --hint different_host=db1 --dry-run"
	requiredFlag(cmd, &f.flavor, "flavor", "the `FLAVOR`'s name or id")
	requiredFlag(cmd, &f.image, "image", "the `IMAGE`'s name or id")
	flags := cmd.Flags()
	flags.StringVar(&f.zone, "availability-zone", "", "the `ZONE` to build it in; administrators may give ZONE:HOST")
	flags.StringVar(&f.host, "host", "", "the `HOST` to build it on, which must pass the filters (default: the scheduler picks)")
	flags.StringArrayVar(&f.hints, "hint", nil, "a scheduler hint, as `KEY=VALUE`: group=ID, same_host=SERVER, different_host=SERVER, or a plugin's")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show where it would go and why, and change nothing")
	return cmd
}

func (s *session) createServer(f createFlags) error {
	flavor, flavorErr := s.api.Flavor(s.ctx, f.flavor)
	image, imageErr := s.api.Image(s.ctx, f.image)
	hints, hintErr := s.readHints(f.hints)
	if err := errors.Join(flavorErr, imageErr, hintErr); err != nil {
		return err
	}
	if f.dryRun {
		plan, err := s.api.PlanServer(s.ctx, client.ServerOptions{FlavorID: flavor.ID, ImageID: image.ID, Zone: f.zone, Host: f.host, Hints: hints})
		return s.printPlan(plan, table{{"Destination", cmp.Or(plan.Host, "a host that fits")}}, plan.Explanation, err)
	}
	request, err := s.api.CreateServer(s.ctx, client.NewServer{
		Name: s.args[0], FlavorID: flavor.ID, ImageID: image.ID, Zone: f.zone, Host: f.host, Hints: hints,
	})
	if err := s.await(request, err); err != nil {
		return err
	}
	return s.showServer(request.ServerID)
}

// readHints lets the hints that name servers do so by name.
func (s *session) readHints(pairs []string) (map[string][]string, error) {
	hints := map[string][]string{}
	for _, pair := range pairs {
		key, value, isPair := strings.Cut(pair, "=")
		if !isPair {
			return nil, fmt.Errorf("--hint is %q, but must be KEY=VALUE", pair)
		}
		if key == "same_host" || key == "different_host" {
			server, err := s.api.Server(s.ctx, value)
			if err != nil {
				return nil, err
			}
			value = server.ID
		}
		hints[key] = append(hints[key], value)
	}
	return hints, nil
}
