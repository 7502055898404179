// Package simulate runs the scheduler's pipeline on cases in a file. Not for import by other programs.
package simulate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/explain"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/cases"
	"github.com/ferry/ferry/scheduler/pipeline"
	"github.com/ferry/ferry/scheduler/plugin"
	"github.com/ferry/ferry/scheduler/pluginhost"
)

// simulation is one run of the command.
type simulation struct {
	format, configPath string
	repeat             int
	check              bool

	compiled   []plugin.Plugin
	out, notes io.Writer
}

// Command is `ferry scheduler simulate`.
func Command(compiled ...plugin.Plugin) *cobra.Command {
	s := simulation{compiled: compiled}
	cmd := &cobra.Command{
		Use:   "simulate FILE",
		Short: "Run the scheduler on the cases in a file, with no cloud",
		Long: "Run the scheduler on the cases in a file, or in the standard input if FILE is -. It needs no cloud.\n" +
			"A case is a JSON object with config, hosts and request; `ferry scheduler dump` prints one.",
		Example: "  ferry scheduler dump --server db1 | ferry scheduler simulate -\n" +
			"  ferry scheduler simulate cases.jsonl --config ferry.toml --format json",
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) != 1:
				return fmt.Errorf("usage: %s", cmd.UseLine())
			case s.format != "table" && s.format != "json":
				return fmt.Errorf("--format is %q, but must be table or json", s.format)
			case s.repeat < 1 && cmd.Flags().Changed("repeat"):
				return errors.New("--repeat must be at least 1")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			s.out, s.notes = cmd.OutOrStdout(), cmd.ErrOrStderr()
			if args[0] == "-" {
				return s.run(cmd.Context(), "standard input", cmd.InOrStdin())
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			return s.run(cmd.Context(), args[0], file)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&s.format, "format", "f", "table", "table, or json for one line a case")
	flags.StringVar(&s.configPath, "config", "",
		"add the plugins of this configuration `FILE`, which also gives the settings that a case leaves out")
	flags.IntVar(&s.repeat, "repeat", 0, "time each decision: make it `N` times afresh, as the service does")
	flags.BoolVar(&s.check, "check", false, "fail if a result is not the one that its case expects")
	return cmd
}

// run decides every case in the input. A case that cannot be decided does not stop the others, but makes run
// fail at the end.
func (s *simulation) run(ctx context.Context, path string, in io.Reader) (err error) {
	cfg := config.Default()
	if s.configPath != "" {
		cfg, err = config.Load(s.configPath)
		if err != nil {
			return err
		}
	}
	loaded, err := pluginhost.Load(cfg.Scheduler, s.compiled, slog.New(slog.NewTextHandler(s.notes, nil)))
	if err != nil {
		return err
	}
	defer loaded.Close()
	if _, err := pipeline.New(cfg.Scheduler, loaded.Plugins); err != nil {
		return err
	}
	var total, failed, differing int
	for c, err := range cases.Read(in, cfg.Scheduler) {
		err = cmp.Or(err, ctx.Err())
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		total++
		if result, err := s.decide(ctx, c, loaded.Plugins); err != nil {
			failed++
			s.note(c, "%v", err)
		} else if err := c.Compare(result); err != nil {
			differing++
			s.note(c, "%v", err)
		}
	}
	switch {
	case failed > 0:
		return fmt.Errorf("%s: %d of %d cases could not be decided", path, failed, total)
	case differing > 0 && s.check:
		return fmt.Errorf("%s: %d of %d cases have another result than they expect", path, differing, total)
	}
	return nil
}

func (s *simulation) note(c *cases.Case, format string, args ...any) {
	_, _ = fmt.Fprintf(s.notes, "case %q: %s\n", c.Name, fmt.Sprintf(format, args...))
}

func (s *simulation) decide(ctx context.Context, c *cases.Case, added pipeline.Plugins) (cases.Result, error) {
	trial, err := c.Prepare(added)
	if err != nil {
		return cases.Result{}, err
	}
	result, explanation, err := trial.Explain(ctx)
	if err != nil {
		return result, err
	}
	start := time.Now()
	for range s.repeat {
		_, err := trial.Decide(ctx)
		err = cmp.Or(err, ctx.Err())
		if err != nil {
			return result, err
		}
	}
	if s.repeat > 0 {
		s.note(c, "%d decisions over %d hosts took %s each", s.repeat,
			len(c.Hosts), time.Since(start)/time.Duration(s.repeat))
	}
	if s.format == "json" {
		encoder := json.NewEncoder(s.out)
		encoder.SetEscapeHTML(false)
		return result, encoder.Encode(result)
	}
	_, err = fmt.Fprintf(s.out, "Case %q: %d of %d hosts fit.\n%s\n",
		c.Name, len(result.Passed), len(c.Hosts), explain.Verdicts(verdicts(explanation)))
	return result, err
}

func verdicts(explanation wire.Explanation) []client.Verdict {
	shown := make([]client.Verdict, len(explanation.Hosts))
	for i, v := range explanation.Hosts {
		shown[i] = client.Verdict{Host: v.Host, Filter: v.Filter, Reason: v.Reason, Weight: v.Weight}
		for _, score := range v.Scores {
			shown[i].Scores = append(shown[i].Scores, client.Score(score))
		}
	}
	return shown
}
