package compute

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt"
)

// processor remembers the CPU features that this host has had. One that an update has withdrawn is going
// from the whole fleet, so guests may come here and lose it. One that the host never had keeps them away.
type processor struct {
	path string

	mu sync.Mutex
	// had is by the kind of hypervisor, since emulation has other features than KVM.
	had       map[string][]string
	withdrawn []string
}

// describeHypervisor adds the withdrawn features to what the hypervisor offers.
func (a *agent) describeHypervisor(ctx context.Context, freshness virt.Freshness) (virt.Host, error) {
	host, err := a.Hypervisor.Describe(ctx, freshness)
	if err != nil || len(host.Features) == 0 {
		return host, err
	}
	kind := host.Facts.Supported[0].Hypervisor
	withdrawn, err := a.processor.note(kind, host.Features, func() []string { return a.featuresInUse(kind) })
	if err != nil {
		a.log.WarnContext(ctx, "cannot keep the record of the host's CPU features", "error", err)
	}
	for _, name := range withdrawn {
		host.Facts.Offers = append(host.Facts.Offers, hosttrait.CPU.Of(name))
	}
	if host.Facts.Offers = hosttrait.Set(host.Facts.Offers); len(withdrawn) > 0 {
		host.Facts.Withdrawn = withdrawn
	}
	return host, nil
}

// featuresInUse stands in for a record that was not kept: the host had what its guests have run with.
func (a *agent) featuresInUse(kind string) (names []string) {
	for _, s := range a.knownServers() {
		for _, c := range s.copies() {
			if hardware := c.Machine.Hardware; c.BootID != "" && slices.Contains(hardware.Needs, hosttrait.DomainType.Of(kind)) {
				names = append(names, hardware.CPUFeatures()...)
			}
		}
	}
	return names
}

// note records the features that the host has now, and returns those that it has had besides.
func (p *processor) note(kind string, has []string, inUse func() []string) (withdrawn []string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := has
	if p.had == nil {
		if p.had, err = durable.ReadJSON[map[string][]string](p.path); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		if known = slices.Concat(has, inUse()); p.had == nil {
			p.had = map[string][]string{}
		}
	}
	if all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.had[kind], known)))); !slices.Equal(all, p.had[kind]) {
		p.had[kind] = all
		err = errors.Join(err, durable.WriteJSON(p.path, p.had))
	}
	p.withdrawn = slices.DeleteFunc(slices.Clone(p.had[kind]), func(name string) bool { return slices.Contains(has, name) })
	return p.withdrawn, err
}

// withdrawnFrom lists the withdrawn features that a guest still has.
func (p *processor) withdrawnFrom(hardware vm.Hardware) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(hardware.CPUFeatures(), func(name string) bool { return !slices.Contains(p.withdrawn, name) })
}
