package dashboard

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/client"
)

// Each flavor that is shown costs a dry run.
const flavorsPerPage, parallelDryRuns = 20, 4

type resizePage struct {
	Server  client.Server
	Flavors listing[*flavorChoice]
}

type flavorChoice struct {
	client.Flavor
	// These are the differences from the server's current flavor. Each is "" if there is no difference.
	CPUChange, RAMChange, DiskChange string
	Plan                             client.MovePlan
	Refusal                          *client.Error
}

func showResize(v *pageRequest) (any, error) {
	server, serverErr := v.server("Resize ")
	flavors, err := v.api.Flavors(v.Context())
	if err := cmp.Or(serverErr, err); err != nil {
		return nil, err
	}
	slices.SortStableFunc(flavors, func(a, b client.Flavor) int {
		return cmp.Or(cmp.Compare(a.RAMMiB, b.RAMMiB), cmp.Compare(a.VCPUs, b.VCPUs), cmp.Compare(a.DiskGiB, b.DiskGiB))
	})
	choices, current := make([]*flavorChoice, len(flavors)), server.Flavor
	for i, f := range flavors {
		choices[i] = &flavorChoice{
			Flavor:     f,
			CPUChange:  formatChange(f.VCPUs-current.VCPUs, plainCount),
			RAMChange:  formatChange(f.RAMMiB-current.RAMMiB, mib),
			DiskChange: formatChange(f.DiskGiB-current.DiskGiB, gib),
		}
	}
	shown, err := slicePage(v, "from", flavorsPerPage, choices)
	var dryRuns errgroup.Group
	dryRuns.SetLimit(parallelDryRuns)
	for _, choice := range shown.Items {
		dryRuns.Go(func() (err error) {
			choice.Plan, err = v.api.PlanMove(v.Context(), server.ID, client.MoveOptions{FlavorID: choice.ID})
			choice.Refusal = asClientError(err)
			return nil
		})
	}
	return resizePage{server, shown}, cmp.Or(err, dryRuns.Wait())
}

func plainCount(n int64) string { return fmt.Sprint(n) }

func formatChange(difference int64, unit func(int64) string) string {
	switch {
	case difference > 0:
		return "+" + unit(difference)
	case difference < 0:
		return "−" + unit(-difference)
	}
	return ""
}

type migratePage struct {
	Server  client.Server
	Live    bool
	Plan    client.MovePlan
	Refusal *client.Error
	Hosts   listing[client.Verdict]
}

func showMigrate(v *pageRequest) (any, error) {
	server, err := v.server("Migrate ")
	if err != nil {
		return nil, err
	}
	live := v.Field("live") != ""
	plan, refusal := v.api.PlanMove(v.Context(), server.ID, client.MoveOptions{Live: live})
	hosts, err := slicePage(v, "from", pageSize, plan.Hosts)
	return migratePage{server, live, plan, asClientError(refusal), hosts}, err
}

var startMoveActions = map[string]action{
	"migrate": func(v *pageRequest) (string, error) {
		return startMove(v, client.MoveOptions{Host: v.Field("host"), Live: v.Field("live") != ""})
	},
	"resize": func(v *pageRequest) (string, error) {
		if v.Field("flavor") == "" { // The API would take a move with no flavor for a migration.
			return "", refuse(http.StatusBadRequest, "Choose a flavor.")
		}
		return startMove(v, client.MoveOptions{FlavorID: v.Field("flavor")})
	},
}

func startMove(v *pageRequest, options client.MoveOptions) (string, error) {
	server, err := v.server("")
	if err != nil {
		return "", err
	}
	options.NoForce = v.Field("no_force") != ""
	if _, err := v.api.StartMove(v.Context(), server.ID, options); err != nil {
		return "", err
	}
	// The move has begun, so a failure to find it must not look like a refusal.
	if move, err := v.api.Move(v.Context(), server.ID); err == nil {
		return link("moves", move.ID), nil
	}
	return link("servers", server.ID), nil
}
