package simcloud_test

import (
	"context"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt"
)

// These hooks give a simulated host CPU features, which its guests are pinned to. virt/libvirt tests the same
// on QEMU.

func (h hookedHypervisor) Describe(ctx context.Context, freshness virt.Freshness) (virt.Host, error) {
	host, err := h.Hypervisor.Describe(ctx, freshness)
	if features := h.features.Load(); features != nil {
		host.Features = *features
	}
	if withheld := h.withheld.Load(); withheld != nil {
		host.Facts.Offers = slices.DeleteFunc(host.Facts.Offers, func(t hosttrait.Trait) bool { return t == *withheld })
	}
	for _, name := range host.Features {
		host.Facts.Offers = append(host.Facts.Offers, hosttrait.CPU.Of(name))
	}
	return host, err
}

func (h hookedHypervisor) AdaptToHost(_ context.Context, d virt.Definition) (vm.Hardware, error) {
	return d.Machine.Hardware.WithoutCPUFeatures(d.DisabledCPUFeatures), nil
}

func (h hookedHypervisor) pinFeatures(d virt.Definition, pinned vm.Hardware) vm.Hardware {
	features := h.features.Load()
	if features != nil && d.Machine.Hardware.Definition == "" {
		for _, name := range *features {
			pinned.Needs = hosttrait.Set(append(slices.Clone(pinned.Needs), hosttrait.CPU.Of(name)))
		}
	}
	return pinned.WithoutCPUFeatures(d.DisabledCPUFeatures)
}

func (c *cloud) setFeatures(features ...string) {
	for _, h := range c.hosts {
		h.features.Store(&features)
	}
}

// serverWithHLE creates a server that is pinned to the CPU feature hle, which every host offers.
func (c *cloud) serverWithHLE() Server {
	c.setFeatures("sse2", "hle")
	Until(c.t, "every host has reported the feature", func() bool {
		var without int64
		return c.backends.DB.Read(c.t.Context()).Table("hosts").
			Where("facts NOT LIKE '%cpu:hle%'").Count(&without).Error == nil && without == 0
	})
	s := c.admin.Create("server", "small", c.image, `, "host": "host1"`)
	c.waitUntilIdle()
	return s
}

// afterAnUpdate is like actionScenario, but every host loses the CPU feature before the last action.
func afterAnUpdate(name string, actions ...string) scenario {
	return scenario{name + " after an update", func(c *cloud) func() {
		s := c.serverWithHLE()
		for _, action := range actions[:len(actions)-1] {
			c.accepts(s, action)
			c.waitUntilIdle()
		}
		c.setFeatures("sse2")
		return func() { c.accepts(s, actions[len(actions)-1]) }
	}}
}

var updateScenarios = []scenario{
	afterAnUpdate("migrate", Migrate), afterAnUpdate("revert", Migrate, Revert),
	afterAnUpdate("start", Stop, Start), afterAnUpdate("reboot", Reboot),
	{"keep the writes", func(c *cloud) func() {
		s := c.serverWithHLE()
		c.accepts(s, ResizeTo("large"))
		c.waitUntilIdle()
		c.setFeatures("sse2")
		return func() { s.Decide("revert", keepWrites).Want(http.StatusAccepted) }
	}},
	{"keep the volumes", func(c *cloud) func() {
		begin := c.prepareToKeepVolumes(c.serverWithHLE())
		c.setFeatures("sse2")
		return begin
	}},
}

var evacuationAfterAnUpdate = scenario{"evacuate", func(c *cloud) func() {
	s := c.serverWithHLE()
	c.loseHost("host1")
	c.setFeatures("sse2")
	return func() { evacuate(s, false).Want(http.StatusAccepted) }
}}

func TestAGuestLosesAFeatureThatAnUpdateTookButNotOneThatAHostNeverHad(t *testing.T) {
	c := newCloud(t, 2)
	s := c.serverWithHLE()
	c.addHost("host3")
	c.hosts["host2"].features.Store(&[]string{"sse2"})
	s.Act(MigrateTo("host3")).Refused(http.StatusBadRequest, "CPU feature")

	assert.Contains(t, string(s.Does(MigrateTo("host2"), "VERIFY_RESIZE").Body),
		"the guest's processor is now without hle")
	assert.NotContains(t, s.Does(Revert, "ACTIVE").Each("steps", "name"),
		"keep_cpu", "its old host still has the feature")
	assert.Contains(t, s.Does(MigrateTo("host2"), "VERIFY_RESIZE").Each("steps", "name"),
		"keep_cpu", "so the revert brought it back")
	s.Does(Confirm, "ACTIVE")
	assert.NotContains(t, s.Does(Reboot, "ACTIVE").Each("steps", "name"), "keep_cpu", "it is said once")
}

func TestAGuestThatHasStartedOnItsDestinationIsNotEvacuatedFromItsSource(t *testing.T) {
	c := newCloud(t, 3)
	s := c.serverWithHLE()
	c.setFeatures("sse2")
	reached, release := c.holdStep(func(at runner.Attempt) bool { return at.Step == operation.StepKeepCPU })
	c.accepts(s, MigrateTo("host2"))
	<-reached
	c.loseHost("host1")

	evacuate(s, true).Refused(http.StatusBadRequest, "host2")
	release()
	s.Settles("VERIFY_RESIZE")
	assert.Equal(t, "host2", s.Host())
}
