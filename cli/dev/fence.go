package dev

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// Each host of `ferry dev` is plugged into one power strip, which conductors use through a fence agent as they
// would a real one.

const fenceAgentName = "fence_ferry_dev"

// fenceAgent speaks the protocol of fence agents. Its verb is the start of a `ferry dev strip` command.
const fenceAgent = `#!/bin/sh
while IFS== read -r name value; do
	case $name in action) action=$value ;; plug) plug=$value ;; esac
done
if [ "$action" = metadata ]; then
	echo '<resource-agent name="fence_ferry_dev"><parameters><parameter name="plug"/></parameters>'
	echo '<actions><action name="off"/><action name="status"/><action name="metadata"/></actions></resource-agent>'
	exit
fi
power=$(%s "$plug" "$action") || exit 1
echo "Status: $power"
[ "$action $power" != "status OFF" ] || exit 2
`

// ownVariable matches the names of Ferry's environment variables that are not settings.
var ownVariable = regexp.MustCompile(`^FERRY(_[A-Z]+)+$`)

func stripCommand() *cobra.Command {
	return &cobra.Command{
		Use: "strip SOCKET HOST off|status", Hidden: true, Args: cobra.ExactArgs(3),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			socket, host, action := args[0], args[1], args[2]
			if action == "off" {
				_, err = control(cmd.Context(), socket, controlRequest{Host: host, Verb: verbFail, Argument: howPower})
			} else if action != "status" {
				err = fmt.Errorf("the action is %q, but must be off or status", action)
			}
			if err != nil {
				return err
			}
			power, err := control(cmd.Context(), socket, controlRequest{Host: host, Verb: verbPower})
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), power)
			}
			return err
		},
	}
}

// writeFenceDevices leaves a host's file alone once it exists, so that a user can try other devices.
func (c *cloud) writeFenceDevices() error {
	program, programErr := os.Executable()
	if err := cmp.Or(programErr, os.MkdirAll(c.path("fence"), 0o700)); err != nil {
		return err
	}
	// A fence agent gets an empty environment. A program that embeds Ferry, as the tests do, may act as it only
	// when a variable says so. The variables that hold settings, and so perhaps secrets, are left out.
	var command string
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); ownVariable.MatchString(name) {
			command += name + "=" + shellQuote(value) + " "
		}
	}
	command += shellQuote(program) + " dev strip " + shellQuote(c.path("run", controlSocket))
	err := os.WriteFile(c.path("fence", fenceAgentName), fmt.Appendf(nil, fenceAgent, command), 0o700)
	for i := 0; i < c.hosts && err == nil; i++ {
		path := c.path("fence", hostName(i)+".toml")
		if _, err = os.Stat(path); errors.Is(err, os.ErrNotExist) {
			err = os.WriteFile(path, fmt.Appendf(nil, "[[device]]\nname = \"strip\"\nagent = %q\noptions.plug = %q\n",
				fenceAgentName, hostName(i)), 0o600)
		}
	}
	return err
}
