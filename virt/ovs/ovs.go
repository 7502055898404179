// Package ovs runs Open vSwitch's programs against the switch of one host. Not for import by other programs.
package ovs

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ferry/ferry/internal/process"
)

// IntegrationBridge is the bridge that ovn-controller programs, and that guests under OVN are plugged into.
const IntegrationBridge = "br-int"

// Switch is a host's Open vSwitch.
type Switch struct {
	// RunDir holds its sockets and pid files. Those of ovn-controller are in the directory "ovn" beside it.
	RunDir string
}

// Present reports whether the switch's database has been started. It runs no program.
func (s Switch) Present() bool {
	_, err := os.Stat(filepath.Join(s.RunDir, "db.sock"))
	return s.RunDir != "" && err == nil
}

// Command prepares one of Open vSwitch's or OVN's programs to talk to this switch. It gives up after ten seconds.
func (s Switch) Command(ctx context.Context, program string, args ...string) (*exec.Cmd, error) {
	path, err := process.Find(program)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, path, append([]string{"--timeout=10", "--verbose=syslog:off"}, args...)...)
	cmd.Env = append(os.Environ(), "OVS_RUNDIR="+s.RunDir, "OVN_RUNDIR="+s.controllerDir())
	return cmd, nil
}

func (s Switch) run(ctx context.Context, program string, args []string) (string, error) {
	cmd, err := s.Command(ctx, program, args...)
	if err != nil {
		return "", err
	}
	return process.Output(cmd)
}

// Vsctl runs ovs-vsctl, and returns what it printed.
func (s Switch) Vsctl(ctx context.Context, args ...string) (string, error) {
	return s.run(ctx, "ovs-vsctl", args)
}

// Appctl sends a command to ovs-vswitchd.
func (s Switch) Appctl(ctx context.Context, args ...string) (string, error) {
	return s.run(ctx, "ovs-appctl", args)
}

// Ofctl runs ovs-ofctl.
func (s Switch) Ofctl(ctx context.Context, args ...string) (string, error) {
	return s.run(ctx, "ovs-ofctl", args)
}

// Controller sends a command to ovn-controller.
func (s Switch) Controller(ctx context.Context, args ...string) (string, error) {
	return s.run(ctx, "ovn-appctl", append([]string{"--target=ovn-controller"}, args...))
}
