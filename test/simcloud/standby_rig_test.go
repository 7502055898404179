package simcloud_test

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt/sim"
)

// This file has the helpers for protected servers.

// fastRounds keeps the tests of standbys short.
const fastRounds = "replication.interval=200ms"

// postProtect asks for a standby on a host, or on any if that is "".
func postProtect(s Server, host string) Reply {
	return s.Post("/ferry/v1/servers/"+s.ID+"/protect", JSONf(`{"host": %s}`, host))
}

func unprotect(s Server) Reply { return s.Post("/ferry/v1/servers/"+s.ID+"/unprotect", "") }

func verifyStandby(s Server) Reply { return s.Post("/ferry/v1/servers/"+s.ID+"/standby/verify", "") }

func showStandby(s Server) Reply {
	return s.Get("/ferry/v1/servers/" + s.ID + "/standby").Want(http.StatusOK).Part("standby")
}

// standbyOf returns the status of a server's standby, as an administrator sees it.
func (c *cloud) standbyOf(s Server) Reply { return showStandby(s.As(c.admin)) }

// protect returns once the standby is whole.
func (c *cloud) protect(s Server, host string) Reply {
	c.t.Helper()
	postProtect(s, host).Want(http.StatusAccepted)
	return c.awaitStandby(s, host)
}

// awaitStandby waits until the server has a whole standby on a host, or on any if that is "", and its guest's host
// has reported on it.
func (c *cloud) awaitStandby(s Server, host string) (status Reply) {
	c.t.Helper()
	defer func() {
		if c.t.Failed() {
			c.t.Logf("the standby was %s", status.Body)
		}
	}()
	Until(c.t, "the standby is whole on "+cmp.Or(host, "any host"), func() bool {
		status = c.standbyOf(s)
		return status.Text("state") == "whole" && cmp.Or(host, status.Text("host")) == status.Text("host") &&
			c.standbyRow(s).Sender != ""
	})
	return status
}

// problemOf returns "" for a status that has no problem.
func problemOf(status Reply) string {
	if !status.Has("problem") {
		return ""
	}
	return status.Text("problem")
}

func (c *cloud) awaitStandbyProblem(s Server, problem string) {
	c.t.Helper()
	Until(c.t, "the standby's problem is: "+problem, func() bool {
		return strings.Contains(problemOf(c.standbyOf(s)), problem)
	})
}

func (c *cloud) standbyRow(s Server) standbydb.Standby {
	row, err := standbydb.Of(c.backends.DB.Read(c.t.Context()), s.ID)
	require.NoError(c.t, err)
	return row
}

// standbyCopy reads the standby from its host's journal. dir is "" if that has none.
func (c *cloud) standbyCopy(s Server) (dir string, _ journal.Copy) {
	row := c.standbyRow(s)
	file := durable.DoubleBufferedFile{Path: filepath.Join(c.dir, row.Host, "journal", s.ID+".json")}
	encoded, _ := file.Read()
	instances := filepath.Join(c.dir, row.Host, "instances")
	if h := c.hosts[row.Host]; h != nil {
		instances = cmp.Or(h.cfg.Compute.InstancesPath, instances)
	}
	var record journal.Record
	_ = json.Unmarshal(encoded, &record)
	for _, own := range record.Copies {
		if own.ID == row.Copy && own.Role == journal.Standby {
			return filepath.Join(instances, own.Dir), own
		}
	}
	return "", journal.Copy{}
}

// standbyTop returns the path of the top layer of the standby's root disk.
func (c *cloud) standbyTop(s Server) string {
	dir, own := c.standbyCopy(s)
	return filepath.Join(dir, own.Tops[vm.RootDisk])
}

func (c *cloud) standbyHas(s Server, text string) (has, readable bool) {
	texts, err := sim.Written(c.standbyTop(s))
	return slices.Contains(texts, text), err == nil
}

// replicates has the guest write a new text, and waits until that is on the standby.
func (c *cloud) replicates(s Server) (text string) {
	c.t.Helper()
	text = rand.Text()
	written, err := sim.Write(c.hosts[s.As(c.admin).Host()].plain, s.ID, text)
	require.NoError(c.t, err)
	require.True(c.t, written)
	Until(c.t, "the standby has the write", func() bool {
		has, _ := c.standbyHas(s, text)
		return has
	})
	return text
}
