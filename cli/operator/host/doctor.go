package host

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/backoff"
)

// repairRounds limits how often --repair runs the doctor. One repair can uncover the next: once a server's
// host is corrected, its claims and its old copy need repair too.
const repairRounds = 4

func doctorCommand() *cobra.Command {
	var options client.DoctorOptions
	cmd := session.Command("doctor", "Compare the ledger, the servers, and each host's domains and disks",
		func(s *session.Session) error { return runDoctor(s, options) })
	cmd.Long = cmd.Short + ". It exits 0 only if they agree, and every repair that was asked for has been made."
	cmd.Example = "  ferry doctor\n  ferry doctor --repair"
	cmd.Flags().BoolVar(&options.Repair, "repair", false, "make the repairs that can lose nothing")
	cmd.Flags().StringVar(&options.Discard, "discard", "",
		"delete the quarantined disks and unknown standbys of the server, or the unknown data of the volume, with this `ID`")
	return cmd
}

// runDoctorOnce runs the doctor, waits for the repairs that this starts, and returns the findings after them.
func runDoctorOnce(s *session.Session, options client.DoctorOptions) (client.Diagnosis, error) {
	d, err := s.API.Examine(s.Ctx, options)
	repairing := map[string]bool{}
	for _, f := range d.Findings {
		if f.Repairing {
			repairing[cmp.Or(f.ServerID, f.VolumeID)] = true
			s.Note("Repairing: %s; %s.", output.Printable(subjectOf(f)+f.Detail), f.Remedy)
		}
	}
	// Merging layers may take long, so this wait has no deadline. A repair that stalls is reported as waiting
	// or failed rather than busy, which ends the wait.
	busy := func(f client.Finding) bool { return f.Kind == "busy" && repairing[cmp.Or(f.ServerID, f.VolumeID)] }
	delay := backoff.Delay{Min: 250 * time.Millisecond, Max: 5 * time.Second}
	stillRepairing := len(repairing) > 0
	for err == nil && stillRepairing {
		err = delay.Wait(s.Ctx)
		if err == nil {
			d, err = s.API.Examine(s.Ctx, client.DoctorOptions{})
		}
		stillRepairing = slices.ContainsFunc(d.Findings, busy)
	}
	return d, err
}

func runDoctor(s *session.Session, options client.DoctorOptions) error {
	d, err := runDoctorOnce(s, options)
	untried := func(f client.Finding) bool { return f.Repairable && f.RepairFailure == "" }
	for round := 1; options.Repair && round < repairRounds; round++ {
		if err != nil || !slices.ContainsFunc(d.Findings, untried) {
			break
		}
		d, err = runDoctorOnce(s, client.DoctorOptions{Repair: true})
	}
	if err != nil {
		return err
	}

	var t output.Table
	problems, unrepaired := 0, 0
	for _, f := range d.Findings {
		level := "note"
		if f.Problem {
			level, problems = "PROBLEM", problems+1
		}
		t.Add(level, subjectOf(f)+f.Detail)
		if options.Repair && f.Repairable || f.Kind == "quarantine" && f.ServerID == options.Discard {
			unrepaired++
		}
		if f.RepairFailure != "" {
			t.Add("", "the repair failed: "+f.RepairFailure)
		}
		if f.Repairable {
			t.Add("", "--repair would "+f.Remedy)
		} else if f.Remedy != "" {
			t.Add("", "-> "+f.Remedy)
		}
	}
	if err := s.Print(d, t); err != nil {
		return err
	}
	scope := fmt.Sprintf("%s and %s", english.Plural(d.Hosts, "host", ""), english.Plural(d.Servers, "server", ""))
	if unrepaired > 0 {
		return fmt.Errorf("%s failed among %s", english.Plural(unrepaired, "repair", ""), scope)
	} else if !d.Agrees {
		return fmt.Errorf("found %s among %s", english.Plural(problems, "problem", ""), scope)
	}
	s.Note("The ledger, the domains and the disks of %s agree.", scope)
	return nil
}

func subjectOf(f client.Finding) (subject string) {
	if f.Host != "" {
		subject = f.Host + ": "
	}
	if f.ServerID != "" {
		subject += "server " + f.ServerID + " "
	}
	if f.VolumeID != "" && f.ServerID == "" {
		subject += "volume " + f.VolumeID + " "
	}
	return subject
}
