package simcloud_test

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt"
)

func TestTheDoctorExplainsEachDifferenceAndMakesOnlySafeRepairs(t *testing.T) {
	c := newCloud(t, 2)
	// Heartbeats are dropped, so that only the doctor can correct a power state.
	c.link.intercept.Store(new(func(body []byte, deliver func()) {
		if !bytes.Contains(body, []byte("report_host")) && !bytes.Contains(body, []byte("pulse")) {
			deliver()
		}
	}))
	sql := func(statement string, args ...any) {
		require.NoError(t,
			c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error { return tx.Exec(statement, args...).Error }))
	}
	sql("UPDATE hosts SET alive_until = alive_until + 3600000")
	hypervisor := c.hosts["host1"].plain.Hypervisor
	file := func(s Server, name string) string {
		return filepath.Join(c.dir, "host1", "instances", s.ID+".1-1", name)
	}
	c.admin.NewTenant("owner", "member").Post("/ferry/v1/doctor", `{}`).Refused(http.StatusForbidden, "admin role")
	c.admin.Post("/ferry/v1/doctor", `{"discard": "nothing"}`).Refused(http.StatusBadRequest, "has a quarantined disk")

	for detail, corrupt := range map[string]func(s Server){
		"is charged nothing, but holds 1 vCPUs, 512 MiB of RAM and 1 GiB of disk": func(Server) {
			sql("DELETE FROM claims")
		},
		"is charged 1 vCPUs, 9 MiB of RAM": func(Server) {
			sql("UPDATE claims SET ram_mib = 9")
		},
		"but holds nothing": func(s Server) {
			sql("INSERT INTO claims (server_id, host, vcpus, ram_mib, disk_gib) VALUES (?, 'host2', 1, 1, 1)", s.ID)
		},
		`shows the task "resize_prep", but no operation`: func(Server) {
			sql("UPDATE servers SET task_state = 'resize_prep'")
		},
		"is shown as SHUTOFF, but its guest is running": func(Server) {
			sql("UPDATE servers SET vm_state = 'stopped', running = 0")
		},
		"that no copy uses: root.3.qcow2": func(s Server) {
			require.NoError(t, os.WriteFile(file(s, "root.3.qcow2"), nil, 0o600))
		},
		"has no domain on copy 1-1": func(s Server) {
			s.Does(Stop, "SHUTOFF")
			require.NoError(t, hypervisor.Undefine(t.Context(), s.ID))
		},
	} {
		s := c.create(c.image)
		assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
		corrupt(s)
		for _, body := range []string{`{}`, `{"repair": true}`} {
			found := c.runDoctor(body)
			assert.Equal(t, "false", found.Text("agrees"), detail)
			assert.Contains(t, found.Text("findings/0/detail"), detail)
		}
		c.recovers(t)
		assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"), detail)
		c.empty()
	}

	// What cannot be repaired safely must stay exactly as it is.
	ruined, forgotten := c.create(c.image), c.admin.Create("forgotten", "small", c.image, "")
	forgotten.Settles("ACTIVE")
	require.NoError(t, os.WriteFile(file(ruined, "root.qcow2"), []byte("ruined"), 0o600))
	sql("UPDATE servers SET vm_state = 'deleted' WHERE id = ?", forgotten.ID)
	sql("DELETE FROM claims WHERE server_id = ?", forgotten.ID)
	foreign := filepath.Join(c.dir, "host1", "instances", "notes.txt")
	orphan := file(Server{ID: uuid.NewString()}, "root.qcow2")
	require.NoError(t,
		errors.Join(os.WriteFile(foreign, nil, 0o600),
			os.Mkdir(filepath.Dir(orphan), 0o700), os.WriteFile(orphan, nil, 0o600)))
	stranger := virt.Definition{ID: uuid.NewString()}
	_, err := hypervisor.Define(t.Context(), stranger)
	require.NoError(t, err)
	for range 2 {
		found := c.runDoctor(`{"repair": true}`)
		details := strings.Join(found.Each("findings", "detail"), "\n")
		for _, detail := range []string{
			"could not boot from copy 1-1", "runs on copy 1-1, which is not the server's",
			"notes.txt is not Ferry's", "which no journal knows", stranger.ID + " is not Ferry's",
		} {
			assert.Contains(t, details, detail)
		}
		assert.NotContains(t, found.Each("findings", "repairing"), "true")
	}
	assert.FileExists(t, foreign)
	assert.FileExists(t, orphan)

	require.NoError(t, c.hosts["host2"].plain.Hypervisor.Kill(t.Context(), forgotten.ID))
	c.runDoctor(`{"repair": true}`)
	c.waitUntilIdle()
	assert.Contains(t, c.runDoctor(`{}`).Each("findings", "kind"), "quarantine")
	assert.Equal(t, []string{"root.qcow2"}, c.files("host2"), "a copy that nobody decided to drop is kept")
}

func TestARepairThatFailsIsAProblemUntilOneSucceeds(t *testing.T) {
	c := newCloud(t, 1, "resize.same_host=prefer")
	s := c.admin.Boot("small", c.image)
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	c.hosts["host1"].fail("MergeLayers", 2)
	s.Does(Confirm, "ACTIVE")
	found := c.runDoctor(`{}`)
	assert.Equal(t, []string{"true", "layers"}, []string{found.Text("agrees"), found.Text("findings/0/kind")})

	c.runDoctor(`{"repair": true}`)
	c.waitUntilIdle()
	found = c.runDoctor(`{}`)
	assert.Equal(t, "false", found.Text("agrees"))
	assert.Contains(t, found.Text("findings/0/repair_failure"), "MergeLayers broke")

	s.Does(Suspend, "SUSPENDED")
	assert.Equal(t, "resume it, and repair then", c.runDoctor(`{"repair": true}`).Text("findings/0/remedy"))
	s.Does(Resume, "ACTIVE")
	c.runDoctor(`{"repair": true}`)
	c.waitUntilIdle()
	assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
}

func TestTheDoctorDoesNotOfferASilentHostsDisksForRemoval(t *testing.T) {
	c := newCloud(t, 2)
	c.share()
	c.bootOn("host2", "small", "")
	c.loseHost("host2")
	findings := c.runDoctor(`{}`).Text("findings")
	assert.Contains(t, findings, "do not remove them")
	assert.NotContains(t, findings, "if they are not wanted")
}
