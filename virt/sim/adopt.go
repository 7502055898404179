package sim

import (
	"context"
	"errors"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
)

var errNoAdoption = errors.New("a simulated host has no real domains to adopt")

func (*hypervisor) Survey(context.Context) ([]virt.Foreign, error) { return nil, nil }

func (*hypervisor) Mark(context.Context, string, string, cloud.Machine, virt.Belongings) (cloud.Hardware, error) {
	return cloud.Hardware{}, errNoAdoption
}

func (*hypervisor) Unmark(context.Context, string, virt.Belongings) error { return errNoAdoption }
