package serve

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/hostcheck"
)

// hostDiagnosis is what `ferry doctor host --format json` prints.
type hostDiagnosis struct {
	Host     string         `json:"host"`
	Problems int            `json:"problems"`
	Findings []virt.Finding `json:"findings"`
}

// HostDoctorCommand is `ferry doctor host`. It takes --format from `ferry doctor`.
func HostDoctorCommand() *cobra.Command {
	var flags settings
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "host", Short: "Check that this machine can run guests", Args: cobra.NoArgs,
		Long: "Check that this machine can run guests. Run it as root. It needs no login, database or broker,\n" +
			"changes nothing, and exits 0 only if it finds no problem.",
		Example: "  ferry doctor host\n  ferry doctor host --set compute.instances_path=/srv/instances --format json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			format, _ := cmd.Flags().GetString("format")
			switch {
			case format != "table" && format != "json":
				return fmt.Errorf("--format is %q, but must be table or json", format)
			case timeout <= 0:
				return fmt.Errorf("--timeout is %s, but must be above 0", timeout)
			case cmd.Flags().Changed("os-cloud"):
				return errors.New(
					"--os-cloud does not apply: this checks the machine that it runs on, and `ferry doctor` a cloud's hosts",
				)
			}
			_, err := os.Stat(flags.path)
			if errors.Is(err, fs.ErrNotExist) && !cmd.Flags().Changed("config") {
				cmd.PrintErrf("There is no %s, so the default settings are used.\n", flags.path)
				flags.path = os.DevNull
			}
			cfg, err := flags.load(nil)
			if err != nil {
				return err
			}
			d := hostDiagnosis{Host: cfg.Compute.Host, Findings: []virt.Finding{{
				Check: "driver", Level: virt.LevelNote, Detail: "this host is simulated, so there is nothing to check",
				Remedy: `set compute.driver = "libvirt" to run real guests`,
			}}}
			if cfg.Compute.Driver != config.DriverSim {
				d.Findings = hostcheck.New(cfg, timeout).CheckAll(cmd.Context())
			}
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			return d.print(cmd.OutOrStdout(), format == "json")
		},
	}
	flags.bind(cmd)
	cmd.Flags().DurationVar(&timeout, "timeout", hostcheck.DefaultTimeout,
		"how long to wait for libvirt, and then for the other checks")
	return cmd
}

// print writes the findings, and returns an error if any of them is a problem.
func (d hostDiagnosis) print(out io.Writer, asJSON bool) (err error) {
	var table strings.Builder
	for _, f := range d.Findings {
		level := string(f.Level)
		if f.Level == virt.LevelProblem {
			level, d.Problems = "PROBLEM", d.Problems+1
		}
		fmt.Fprintf(&table, "%-7s  %-14s  %s\n", level, f.Check, f.Detail)
		if f.Remedy != "" {
			fmt.Fprintf(&table, "%25s-> %s\n", "", f.Remedy)
		}
	}
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(d)
	} else {
		_, err = io.WriteString(out, table.String())
	}
	if err == nil && d.Problems > 0 {
		err = fmt.Errorf("found %s on %s", english.Plural(d.Problems, "problem", ""), d.Host)
	}
	return err
}
