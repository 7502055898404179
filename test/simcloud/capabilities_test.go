package simcloud_test

import (
	"bytes"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/internal/build"
	"github.com/ferry/ferry/internal/operation"
	. "github.com/ferry/ferry/test/apitest"
)

// addOldHost adds a host whose reports have no version and no capabilities, like those of schema 7.
func (c *cloud) addOldHost(name string) {
	capability := regexp.MustCompile(`"agent:[a-z_]+",?|"agent_version":"[^"]*",?`)
	comma := regexp.MustCompile(`,([\]}])`)
	c.link.edit.Store(new(func(body []byte) []byte {
		if !bytes.Contains(body, []byte(`"name":"`+name+`"`)) {
			return body
		}
		return comma.ReplaceAll(capability.ReplaceAll(body, nil), []byte("$1"))
	}))
	c.addHost(name)
}

func TestAHostShowsItsAgentsVersionAndCapabilities(t *testing.T) {
	c := newCloud(t, 1)
	c.addOldHost("old")
	current, old := c.admin.Get("/ferry/v1/hosts/host1"), c.admin.Get("/ferry/v1/hosts/old")
	assert.Equal(t, build.Version(), current.Text("host/agent_version"))
	assert.Contains(t, current.Text("capabilities"), "lanes")
	assert.NotContains(t, old.Text("capabilities"), "lanes")

	found := c.runDoctor(`{}`)
	assert.Equal(t, []string{"true", "version", "old"},
		[]string{found.Text("agrees"), found.Text("findings/0/kind"), found.Text("findings/0/host")})
}

func TestAnOldAgentIsNotGivenADiskThatItWouldIgnore(t *testing.T) {
	c := newCloud(t, 1)
	c.addOldHost("old")
	plain, s := c.bootOn("host1", "small", ""), c.bootOn("host1", "small", "")
	c.attachDisk(s, "data")

	plain.Does(Migrate, "VERIFY_RESIZE")
	assert.Contains(t, s.Act(Migrate).Want(http.StatusBadRequest).Message(), "devices")
	assert.Equal(t, "host1", s.Host())
}

func TestARepairOnAnOldAgentHoldsTheServer(t *testing.T) {
	c := newCloud(t, 0, "resize.same_host=prefer")
	c.addOldHost("host1")
	s := c.withUnmergedLayers()
	reached, release := c.hold("host1", "MergeLayers")
	c.runDoctor(`{"repair": true}`)
	<-reached

	s.Act(Stop).Refused(http.StatusConflict, "repair")
	release()
	c.waitUntilIdle()
	c.isOnlyOn(s, "host1", true)
}

func TestTheDescriptorsListExactlyTheStepsThatRun(t *testing.T) {
	c, registered := newCloud(t, 0), &interceptor{}
	c.interceptConductor(registered)
	c.addHost("host1") // By now the new conductor has registered its workflows.

	described := map[string]bool{}
	for _, op := range operation.All() {
		for _, step := range op.Steps {
			described[op.Kind+"/"+step.Name] = true
			assert.NotEmpty(t, step.Label, step.Name)
		}
	}
	run := map[string]bool{}
	for step := range registered.steps.Range {
		// A host operation is about no one server, so it has no descriptor.
		if !strings.HasPrefix(step.(string), "upkeep/") {
			run[step.(string)] = true
		}
	}
	assert.Equal(t, described, run)
}
