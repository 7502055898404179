// Package fencedevice gives a test's hosts fence devices. Their agent is a real program, which hands each
// action to a function of the test. Not for import by other programs.
package fencedevice

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The exit codes of a fence agent. The action "status" answers On or Off, and "off" answers Done.
const (
	Done   = 0
	On     = 0
	Failed = 1
	Off    = 2
)

// script is the agent. Its verbs are the address and the port of the Strip.
const script = `#!/bin/bash
while IFS== read -r name value; do
	case $name in action) action=$value ;; plug) plug=$value ;; esac
done
if [ "$action" = metadata ]; then
	echo '<resource-agent><parameters><parameter name="plug"/><parameter name="password"/></parameters>'
	echo '<actions><action name="off"/><action name="status"/></actions></resource-agent>'
	exit
fi
exec 3<>/dev/tcp/%s/%s || exit 1
echo "$plug $action" >&3
read -r code <&3 || exit 1
exit "$code"
`

// Plug carries out the action "off" or "status", and returns the agent's exit code. It is called on a
// goroutine of its own.
type Plug func(action string) int

// Strip is a power strip with any number of plugs.
type Strip struct {
	// Dir holds the agent and the hosts' files.
	Dir   string
	t     testing.TB
	plugs sync.Map
}

// New returns a strip that answers on loopback until the test ends.
func New(t testing.TB) *Strip { return NewAt(t, "127.0.0.1") }

// NewAt is New at an address in a network namespace that the test has made.
func NewAt(t testing.TB, address string) *Strip {
	s := &Strip{Dir: t.TempDir(), t: t}
	listener, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
	require.NoError(t, err)
	var serving sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { s.answer(conn) })
		}
	})
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	// A child that was forked while the file is open for writing would keep it from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	require.NoError(t, os.WriteFile(filepath.Join(s.Dir, "fence_test"), fmt.Appendf(nil, script, address, port), 0o700))
	return s
}

// Settings are the overrides with which a conductor uses the strip.
func (s *Strip) Settings() []string {
	return []string{"fencing.devices_path=" + s.Dir, "fencing.agents_path=" + s.Dir}
}

// Connect gives a host one device for each plug, in place of those that it had.
func (s *Strip) Connect(host string, plugs ...Plug) {
	var file []byte
	for i, plug := range plugs {
		name := fmt.Sprint(host, "/", i)
		s.plugs.Store(name, plug)
		file = fmt.Appendf(file, "[[device]]\nagent = \"fence_test\"\noptions.plug = %q\n", name)
	}
	path := filepath.Join(s.Dir, host+".toml")
	require.NoError(s.t, os.WriteFile(path+".new", file, 0o600))
	require.NoError(s.t, os.Rename(path+".new", path))
}

// Working returns a plug that calls cut for "off", and asks isOn for "status".
func Working(cut func(), isOn func() bool) Plug {
	return func(action string) int {
		if action == "off" {
			cut()
			return Done
		} else if isOn() {
			return On
		}
		return Off
	}
}

func (s *Strip) answer(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	line, _ := bufio.NewReader(conn).ReadString('\n')
	name, action, _ := strings.Cut(strings.TrimSpace(line), " ")
	if plug, ok := s.plugs.Load(name); ok {
		_, _ = fmt.Fprintln(conn, plug.(Plug)(action))
	}
}
