package host

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/backoff"
)

// fenceChecksAtOnce is how many hosts `ferry host check-fence` checks at a time.
const fenceChecksAtOnce = 8

func fenceCommand() *cobra.Command {
	var options client.FenceOptions
	var yes bool
	cmd := session.WaitingCommand("fence HOST",
		"Cut a host's power through its fence devices, and record the proof", func(s *session.Session) error {
			host, err := s.API.Host(s.Ctx, s.Args[0])
			if err == nil && !yes {
				err = s.Confirm(fmt.Sprintf("Cut the power of %s, which is %s and has %s?",
					host.Name, hostState(host), english.Plural(int(host.Servers), "server", "")))
			}
			if err != nil {
				return err
			}
			fence, err := s.API.FenceHost(s.Ctx, host.Name, options)
			if err == nil && !s.NoWait {
				fence, err = awaitFence(s, fence)
			}
			if err != nil {
				return err
			}
			var t output.Table
			t.Field("Host", fence.Host)
			t.Field("Fence", describeFence(fence))
			return s.Print(fence, t)
		})
	cmd.Long = cmd.Short + ".\nIts guests stop with no shutdown. The host stays off until somebody turns it on."
	cmd.Example = "  ferry host fence host2 --reason 'its kernel hangs'"
	cmd.Flags().StringVar(&options.Reason, "reason", "", "the `TEXT` that tells others why")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

// awaitFence fails unless the fence ends as proof.
func awaitFence(s *session.Session, fence client.Fence) (client.Fence, error) {
	s.Note("Cutting the power of %s.", fence.Host)
	for delay := (backoff.Delay{Min: 50 * time.Millisecond, Max: 500 * time.Millisecond}); fence.State == "running"; {
		if err := delay.Wait(s.Ctx); err != nil {
			return fence, err
		}
		fences, err := s.API.Fences(s.Ctx, fence.Host)
		at := slices.IndexFunc(fences, func(f client.Fence) bool { return f.ID == fence.ID })
		if err != nil || at < 0 {
			return fence, cmp.Or(err, errors.New("the fence is no longer on record"))
		}
		fence = fences[at]
	}
	if fence.State != "off" {
		return fence, fmt.Errorf("%s is not known to be off. Its fence %s", fence.Host, describeFence(fence))
	}
	return fence, nil
}

func describeFence(f client.Fence) string {
	asked := "asked for by " + f.AskedBy
	if f.Reason != "" {
		asked += ": " + f.Reason
	}
	switch {
	case f.EndedAt != nil:
		why := map[string]string{"returned": "the host reported", "withdrawn": "its force-down was undone"}[f.EndedBy]
		return fmt.Sprintf("ended at %s, when %s (%s)", output.LocalTime(*f.EndedAt),
			cmp.Or(why, "it was fenced again"), asked)
	case f.OffAt != nil:
		return fmt.Sprintf("off since %s, confirmed by %s %s (%s)", output.LocalTime(*f.OffAt),
			english.PluralWord(len(f.Devices), "device", ""), strings.Join(f.Devices, ", "), asked)
	case f.Problem != "":
		return fmt.Sprintf("of %s failed: %s (%s)", output.LocalTime(f.CreatedAt), f.Problem, asked)
	}
	return fmt.Sprintf("under way since %s (%s)", output.LocalTime(f.CreatedAt), asked)
}

// addFenceFields shows the latest of a host's fences, and an earlier one that is still its proof.
func addFenceFields(t *output.Table, fences []client.Fence) {
	for i, fence := range fences {
		if i == 0 || fence.State == "off" {
			t.Field("Fence", describeFence(fence))
		}
	}
}

// hostDevices is what `ferry host check-fence --format json` prints for each host.
type hostDevices struct {
	Host    string               `json:"host"`
	Devices []client.FenceDevice `json:"devices"`
}

func checkFenceCommand() *cobra.Command {
	cmd := session.Command("check-fence [HOST...]",
		"Ask the fence devices of some hosts, or of all, for their status", checkFences)
	cmd.Long = cmd.Short + ".\nIt changes nothing, and exits 0 only if every host has a device and every device passes."
	return cmd
}

func checkFences(s *session.Session) error {
	names := s.Args
	if len(names) == 0 {
		hosts, err := s.API.Hosts(s.Ctx)
		if err != nil {
			return err
		}
		for _, host := range hosts {
			names = append(names, host.Name)
		}
	}
	checked := make([]hostDevices, len(names))
	var all errgroup.Group
	all.SetLimit(fenceChecksAtOnce)
	for i, name := range names {
		all.Go(func() (err error) {
			checked[i].Host = name
			checked[i].Devices, err = s.API.CheckFenceDevices(s.Ctx, name)
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	t, failing := output.Table{{"HOST", "DEVICE", "AGENT", "POWER", "PROBLEM"}}, 0
	for _, h := range checked {
		if len(h.Devices) == 0 {
			t.Add(h.Host, "-", "-", "-", "it has no fence device")
		}
		for _, d := range h.Devices {
			t.Add(h.Host, d.Name, cmp.Or(d.Agent, "-"), cmp.Or(d.Power, "-"), cmp.Or(d.Problem, "-"))
		}
		if len(h.Devices) == 0 ||
			slices.ContainsFunc(h.Devices, func(d client.FenceDevice) bool { return d.Problem != "" }) {
			failing++
		}
	}
	err := s.Print(checked, t)
	if err == nil && failing > 0 {
		err = fmt.Errorf("%s failed the check", english.Plural(failing, "host", ""))
	}
	return err
}
