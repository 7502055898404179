package dev

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ferry/ferry/cli/dev/libvirtd"
	"github.com/ferry/ferry/cli/dev/ovn"
	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
)

// machine is one host, with its power and its cable. libvirtd and daemon are nil for a simulated host.
type machine struct {
	cfg                     config.Config
	agent, minion, libvirtd *unit
	daemon                  *libvirtd.Daemon
	// chassis is nil without a private OVN. switching holds its daemons, in the order of their start.
	chassis   *ovn.Chassis
	switching []*unit
	// cut is the state of the cable. With --split, the host's processes read it from cableFile.
	cut       atomic.Uint32
	cableFile string

	// mu guards off and the units.
	mu  sync.Mutex
	off bool
}

func (m *machine) cable() cable.Cut { return cable.Cut(m.cut.Load()) }

func (m *machine) setCable(cut cable.Cut) error {
	m.cut.Store(uint32(cut))
	if m.cableFile == "" {
		return nil
	}
	return durable.WriteFile(m.cableFile, fmt.Append(nil, uint32(cut)), 0o600)
}

func (m *machine) reboot() error {
	m.minion.down()
	m.agent.down()
	err := stopGuests(m.cfg)
	if m.libvirtd != nil {
		m.libvirtd.down()
	}
	m.stopChassis()
	return errors.Join(err, m.boot())
}

func (m *machine) boot() error {
	for _, u := range m.switching {
		u.up()
	}
	err := errors.Join(writeNewBootID(m.cfg), m.awaitChassis(context.Background()))
	if m.libvirtd != nil {
		m.libvirtd.up()
	}
	m.agent.up()
	m.minion.up()
	return err
}

// cutPower ends everything on the host with no shutdown. An agent or a minion that shares this process cannot
// be killed, so it is cut off first and then cancelled.
func (m *machine) cutPower() error {
	m.cut.Store(uint32(cable.All | cable.Power))
	m.agent.kill()
	m.minion.kill()
	for _, u := range m.switching {
		u.kill()
	}
	m.stopChassis()
	var err error
	if m.libvirtd != nil {
		m.libvirtd.kill()
		m.libvirtd.down()
		err = m.daemon.KillGuests()
	}
	m.agent.down()
	m.minion.down()
	if m.libvirtd == nil {
		err = killSimulatedGuests(m.cfg)
	}
	m.off = err == nil
	return err
}

func killSimulatedGuests(host config.Config) error {
	driver, err := serve.OpenDriver(host)
	if err != nil {
		return err
	}
	guests, err := driver.Hypervisor.List(context.Background())
	for _, guest := range guests {
		err = errors.Join(err, driver.Hypervisor.Kill(context.Background(), guest.ID))
	}
	return errors.Join(err, driver.Hypervisor.Close())
}

// mend restores the cable, and boots the host if its power was cut.
func (m *machine) mend() (err error) {
	if m.cable() != 0 {
		err = m.setCable(0)
	}
	if m.agent.killed {
		m.off = false
		err = errors.Join(err, m.boot())
	}
	return err
}
