// Package rig is a simulated cloud and a headless Chromium, for the dashboard's tests and its
// benchmark. Not for import by other programs.
package rig

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	fleetrig "github.com/ferry/ferry/test/fleet/rig"
	"github.com/ferry/ferry/test/services"
)

// Main must be the TestMain of a package that starts a Cloud.
var Main = fleetrig.Main

// Cloud is `ferry dev` on three simulated hosts.
type Cloud struct {
	Dir, URL, Password, Image string
	Admin                     apitest.User
	DB                        *db.DB

	t     *testing.T
	args  []string
	child *process.Child
}

// NewCloud runs a cloud until the test ends.
func NewCloud(t *testing.T, settings ...string) *Cloud {
	services.Need(t, "Chromium")
	address := "127.0.0.1:" + services.FreePort(t)
	c := &Cloud{t: t, Dir: t.TempDir(), URL: "http://" + address}
	c.args = []string{"dev", "--driver", "sim", "--dir", c.Dir, "--listen", address}
	for _, setting := range append(settings, "log.level=error", "fleet.deadline=10m", "conductor.service_down_time=5m") {
		c.args = append(c.args, "--set", setting)
	}
	t.Cleanup(c.Stop)
	c.Start()
	password, err := os.ReadFile(filepath.Join(c.Dir, "admin-password"))
	require.NoError(t, err)
	c.DB, err = db.Open(t.Context(), "sqlite://"+filepath.Join(c.Dir, "ferry.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.DB.Close()) })
	c.Password = string(password)
	c.Admin = apitest.Login(t, c.URL, "admin", c.Password)
	c.Image = c.Admin.NewImage("raw", []byte("any bytes will do"))
	return c
}

// Start returns once the cloud is ready.
func (c *Cloud) Start() {
	ready := filepath.Join(c.Dir, "openrc")
	require.NoError(c.t, os.RemoveAll(ready))
	cmd := fleetrig.Ferry(c.t, "", c.args...)
	cmd.Stderr = c.t.Output()
	child, err := process.Start(cmd)
	require.NoError(c.t, err)
	c.child = child
	apitest.Until(c.t, "the cloud is ready", func() bool {
		select {
		case <-child.Done():
			require.FailNow(c.t, "ferry dev exited")
		default:
		}
		_, err := os.Stat(ready)
		return err == nil
	})
}

// Stop ends every role, the API among them.
func (c *Cloud) Stop() {
	if c.child != nil {
		assert.NoError(c.t, c.child.Stop(time.Minute))
		c.child = nil
	}
}
