package dashboard_test

import (
	"net/http"
	"strings"

	"github.com/stretchr/testify/assert"
)

func (s session) resizeAndConfirm() {
	source := s.db.Host()
	s.open("/servers/" + s.db.ID)
	s.Follow("#resize")
	s.Sees("#flavor-2", "+1.5 GiB")
	assert.Regexp(s.T, `Goes to host\d, sends .*, off for about`, s.Text("#flavor-2"))
	s.Click("#flavor-2 input")
	s.inspect("resize")
	release := s.flag("hold")
	s.do("resize")
	s.Sees(".timeline", "before_script on "+source)
	s.inspect("move-live")
	release()
	s.Sees("#status", "awaits confirm")
	s.Sees(".legend", "of that, off")
	s.inspect("move")
	s.do("confirm")
	s.Sees("#status", "confirmed")
	assert.Equal(s.T, "m1.small", s.db.Show().Text("flavor/original_name"))
	assert.NotEqual(s.T, source, s.db.Host())
}

func (s session) migrateAndRevert() {
	home := s.db.Host()
	other := map[string]string{"host1": "host2", "host2": "host3", "host3": "host1"}[home]
	s.open("/servers/" + s.db.ID)
	s.Follow("#migrate")
	s.Sees(".impossible", "is the server's current host")
	assert.Regexp(s.T, `\d\.\d{3}`, s.Text("#host-"+other))
	s.Click("#host-" + other + " input")
	s.inspect("migrate")
	s.do("migrate")
	s.Sees("#status", "awaits confirm")
	assert.Equal(s.T, other, s.db.Host())

	s.open("/")
	s.Sees("#attention", "awaits a confirm")
	s.inspect("overview")
	s.Follow("#attention a")
	s.Follow("#revert")
	s.Sees(".note", "written since the move is dropped")
	s.inspect("revert")
	s.do("revert")
	s.Sees("#status", "reverted")
	s.db.Settles("ACTIVE")
	assert.Equal(s.T, home, s.db.Host())

	s.Follow("h1 a")
	s.Sees("#history", "revertResize")
	s.Sees("#console", strings.Fields(s.db.Console())[0])
	s.inspect("server")
	s.Follow("#log a")
	s.inspect("console")
}

func (s session) refusedResize() {
	s.open("/servers/" + s.db.ID + "/resize")
	s.Sees("#flavor-huge", "needs 65536 MiB of RAM")
	s.Until(`["huge", "1", "2"].every(id => document.querySelector("#flavor-" + id + " input").disabled)`)

	// The flavor that the page offered becomes impossible before the form is submitted.
	s.Click("#flavor-3 input")
	s.admin.Do(http.MethodPost, "flavors/3/os-extra_specs", `{"extra_specs": {"capabilities:hypervisor_type": "none"}}`).
		Want(http.StatusOK)
	s.do("resize")
	s.Sees("#refusal", "No valid host was found")
	assert.Equal(s.T, "ACTIVE", s.db.Show().Text("status"))
	assert.Equal(s.T, "m1.small", s.db.Show().Text("flavor/original_name"))
}

func (s session) cancelledAndFailedMoves() {
	home, release := s.db.Host(), s.flag("hold")
	s.open("/servers/" + s.db.ID + "/migrate")
	s.do("migrate")
	s.Sees(".timeline", "before_script")
	s.open("/")
	s.Sees("#flights", "before_script")
	s.Follow("#flights a")
	s.do("cancel")
	s.Sees("#status", "cancelled")
	release()

	defer s.flag("fail")()
	s.open("/servers/" + s.db.ID + "/migrate")
	s.do("migrate")
	s.Sees("#status", "failed")
	s.Sees("#problems", "the gate is shut")
	s.inspect("move-failed")
	assert.Equal(s.T, home, s.db.Host())
	s.open("/moves")
	s.inspect("moves")
}
