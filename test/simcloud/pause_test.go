package simcloud_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/ferry/ferry/test/apitest"
)

func init() {
	otherScenarios = append(otherScenarios,
		actionScenario("pause", Pause), actionScenario("unpause", Pause, Unpause), actionScenario("suspend", Suspend),
		actionScenario("resume", Suspend, Resume), actionScenario("reboot", Reboot))
}

func resetTo(state string) string { return JSONf(`{"os-resetState": {"state": %s}}`, state) }

func TestResetStateNeverLiesAboutAGuestOrOrphansADisk(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	for _, test := range []struct{ action, status, back string }{
		{Pause, "PAUSED", Unpause}, {Suspend, "SUSPENDED", Resume}, {Stop, "SHUTOFF", Start},
	} {
		s.Does(test.action, test.status)
		s.Does(resetTo("error"), "ERROR")
		assert.Contains(t, s.Show().Text("fault/message"), "An administrator")
		s.Does(resetTo("active"), test.status)
		s.Does(test.back, "ACTIVE")
	}
	s.Does(resetTo("error"), "ERROR")
	s.Does(HardReboot, "ACTIVE")
	assert.False(t, s.Show().Has("fault"))

	reached, release := c.hold("host2", "Rebase")
	s.Act(Migrate).Want(http.StatusAccepted)
	<-reached
	s.Act(resetTo("error")).Refused(409, "task_state resize_")
	release()
	s.Settles("VERIFY_RESIZE")
	s.Act(resetTo("active")).Refused(409, "vm_state resized")
	s.Does(Confirm, "ACTIVE")
	c.isOnlyOn(s, "host2", true)

	unbuilt := c.admin.Create("unbuilt", "huge", c.image, "")
	unbuilt.Settles("ERROR")
	for _, action := range []string{resetTo("active"), HardReboot, Stop} {
		unbuilt.Act(action).Refused(409, "whose build failed")
	}
}

func TestALockHoldsAllButAdministrators(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.NewTenant("owner", "member").Boot("small", c.image)
	s.Does(`{"lock": {"locked_reason": "payroll runs"}}`, "ACTIVE")
	for _, action := range []string{Stop, Reboot, Pause, ResizeTo("large")} {
		s.Act(action).Refused(409, "locked by its owner: payroll runs")
	}
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Refused(409, "is locked")
	s.Post("servers/"+s.ID+"/metadata", `{"metadata": {"a": "b"}}`).Refused(409, "is locked")
	s.Post("/ferry/v1/servers/"+s.ID+"/moves", `{"flavor_id": "large"}`).Refused(409, "is locked")
	assert.Len(t, s.Get("servers?locked=true").Each("servers", "id"), 1)

	s.As(c.admin).Does(Migrate, "VERIFY_RESIZE")
	s.As(c.admin).Does(`{"lock": null}`, "VERIFY_RESIZE")
	s.Act(`{"lock": null}`).Want(http.StatusAccepted)
	s.Act(`{"unlock": null}`).Refused(403, "locked by an administrator")
	s.As(c.admin).Does(`{"unlock": null}`, "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
}
