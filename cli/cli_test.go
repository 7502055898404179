package cli

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryExampleInTheHelpIsACommandThatParses(t *testing.T) {
	var lines []string
	var collect func(*cobra.Command)
	collect = func(cmd *cobra.Command) {
		lines = append(lines, strings.Split(cmd.Example, "\n")...)
		for _, below := range cmd.Commands() {
			assert.True(t, cmd.HasParent() || below.Example != "", "%s has no example", below.CommandPath())
			collect(below)
		}
	}
	collect(root(nil))
	for _, line := range lines {
		line, _, _ = strings.Cut(line, " #")
		words := regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`).FindAllString(line, -1)
		if len(words) == 0 || words[0] != "ferry" || strings.ContainsAny(line, "|>") {
			continue
		}
		cmd, rest, err := root(nil).Find(words[1:])
		require.NoError(t, err, line)
		require.NoError(t, cmd.ParseFlags(rest), line)
		assert.False(t, cmd.HasSubCommands() && !slices.Contains([]string{"dev", "serve", "doctor"}, cmd.Name()),
			"%s names no subcommand", line)
		assert.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), line)
	}
}
