// Package cli is the ferry command. Its subpackages are not for import by other programs.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/dev"
	"github.com/ferry/ferry/cli/operator"
	"github.com/ferry/ferry/cli/operator/explain"
	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/cli/simulate"
	"github.com/ferry/ferry/internal/build"
	"github.com/ferry/ferry/scheduler/plugin"
)

// Main runs the command that the process's arguments name, and exits with status 0 only if it succeeded. The
// plugins are added to the scheduler in `serve scheduler`, `dev` and `scheduler simulate`.
func Main(plugins ...plugin.Plugin) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	if err := root(plugins).ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "ferry:", output.ErrorMessage(err))
		os.Exit(1)
	}
	os.Exit(0)
}

func root(plugins []plugin.Plugin) *cobra.Command {
	cmd := &cobra.Command{
		Use:           "ferry",
		Short:         "Ferry resizes and cold-migrates virtual machines, behind OpenStack's Compute API",
		Version:       build.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cmd.SetFlagErrorFunc(func(c *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, c.CommandPath())
	})
	cmd.AddCommand(serve.Command(plugins...), serve.DatabaseCommand(),
		serve.ConfigCommand(plugins...), versionCommand(), dev.Command(plugins...), dev.DemoCommand())
	cmd.AddCommand(operator.Commands()...)
	scheduling := &cobra.Command{Use: "scheduler", Short: "Ask the scheduler what it would do"}
	scheduling.Example = "  ferry scheduler simulate cases.jsonl"
	scheduling.AddCommand(simulate.Command(plugins...), explain.DumpCommand())
	cmd.AddCommand(scheduling)
	for _, group := range cmd.Commands() {
		if group.Name() == "doctor" {
			group.AddCommand(serve.HostDoctorCommand())
		}
		for _, c := range append(slices.Clone(group.Commands()), group) {
			if !c.Runnable() {
				c.RunE = requireSubcommand
			}
		}
	}
	return cmd
}

// requireSubcommand keeps a mistyped subcommand from printing the help and succeeding.
func requireSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	return fmt.Errorf("unknown command %q; see `%s --help`", args[0], cmd.CommandPath())
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Name this build", Example: "  ferry version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "ferry %s (%s, %s/%s)\n",
				build.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
