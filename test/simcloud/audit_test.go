package simcloud_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/client"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func auditLog(c *cloud, query string) (entries []client.AuditEntry) {
	for line := range bytes.Lines(c.admin.Get("/ferry/v1/audit?" + query).Want(http.StatusOK).Body) {
		entries = append(entries, client.AuditEntry{})
		require.NoError(c.t, json.Unmarshal(line, &entries[len(entries)-1]))
	}
	return entries
}

func (c *cloud) restartAPI() {
	c.stops["api"]()
	c.startRole(serve.API)
	Until(c.t, "the API listens", func() bool { return services.Listens(c.cfg.API.Listen) })
}

func loginAs(u User, name, password string) Reply {
	return u.Post("/identity/v3/auth/tokens",
		JSONf(`{"auth": {"identity": {"methods": ["password"], "password": {"user": {"name": %s, "password": %s}}}}}`,
			name, password))
}

func TestTheAuditLogSaysWhoDidWhatAndKeepsNoSecret(t *testing.T) {
	c := newCloud(t, 1)
	ann := c.admin.NewTenant("ann", "member")
	earlier := auditLog(c, "")

	loginAs(ann, "ann", "hunter2").Want(http.StatusUnauthorized)
	loginAs(ann, "ann", "pw").Want(http.StatusCreated)
	s := ann.Create("db1", "small", c.image,
		`, "adminPass": "hunter2", "user_data": "aHVudGVyMg==", "metadata": {"db_password": "hunter2"}`)
	s.Settles("ACTIVE")
	s.Console()
	refused := s.Act(ResizeTo("huge")).Want(http.StatusBadRequest)
	ann.Get("os-services").Want(http.StatusForbidden)
	User{T: t, URL: ann.URL, Token: "hunter2"}.Get("servers").Want(http.StatusUnauthorized)
	c.restartAPI()
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)

	entries := auditLog(c, fmt.Sprint("after=", earlier[len(earlier)-1].ID))
	var lines []string
	for _, e := range entries {
		lines = append(lines,
			strings.ReplaceAll(fmt.Sprint(e.UserName, "|", e.Action, "|", e.Subject, "|", e.Outcome, "|", e.Status),
				s.ID, "ID"))
		assert.Equal(t, "127.0.0.1", e.Source)
	}
	require.Equal(t, []string{
		"ann|login||refused|401", "ann|login||done|201", "ann|POST /compute/v2.1/servers|ID|done|202",
		"ann|POST /compute/v2.1/servers/ID/action|ID|refused|400", "ann|GET /compute/v2.1/os-services||refused|403",
		"|GET /compute/v2.1/servers||refused|401", "ann|DELETE /compute/v2.1/servers/ID|ID|done|204",
	}, lines)
	resize := entries[3]
	assert.Equal(t, []string{ann.ID, ann.ProjectID, refused.RequestID(), `{"resize":{"flavorRef":"huge"}}`}, []string{
		resize.UserID, resize.ProjectID, resize.RequestID, resize.Detail,
	})
	assert.Contains(t, resize.Reason, "No valid host was found")
	assert.NotRegexp(t, `hunter2|aHVudGVyMg|\\"pw\\"|`+ann.Token, string(c.admin.Get("/ferry/v1/audit").Body))
	assert.Empty(t, auditLog(c, "since=2999-01-01"))
	c.admin.Get("/ferry/v1/audit?user=ann").Refused(400, "there is no user here")
}

// eventStream reads a stream of server-sent events.
type eventStream struct {
	t      *testing.T
	lines  *bufio.Scanner
	lastID string
}

func follow(t *testing.T, u User) *eventStream {
	response := u.Open(http.MethodGet, "/ferry/v1/events", "")
	t.Cleanup(func() { _ = response.Body.Close() })
	require.Equal(t, "text/event-stream", response.Header.Get("Content-Type"))
	return &eventStream{t: t, lines: bufio.NewScanner(response.Body)}
}

// until returns the events up to and including the first that is wanted.
func (e *eventStream) until(wanted func(client.Operation) bool) (seen []client.Operation) {
	for e.lines.Scan() {
		if id, ok := strings.CutPrefix(e.lines.Text(), "id: "); ok {
			e.lastID = id
		} else if data, ok := strings.CutPrefix(e.lines.Text(), "data: "); ok {
			var op client.Operation
			require.NoError(e.t, json.Unmarshal([]byte(data), &op))
			seen = append(seen, op)
			if wanted(op) {
				return seen
			}
		}
	}
	e.t.Fatalf("the stream ended: %v", e.lines.Err())
	return nil
}

func TestTheEventStreamFollowsAMoveAcrossARestart(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.NewTenant("owner", "member").Boot("small", c.image)
	stream := follow(t, s.User)
	c.admin.Boot("small", c.image)
	reached, release := c.hold("host2", "Start")
	request := s.Act(ResizeTo("large")).Want(http.StatusAccepted).RequestID()
	<-reached
	for _, op := range stream.until(func(op client.Operation) bool {
		return op.Steps[len(op.Steps)-1].Name == "finish_resize"
	}) {
		assert.Equal(t, []string{request, "doing", ""}, []string{op.RequestID, op.State, op.Steps[0].Host},
			"nothing old, nothing of others, and no host")
	}

	c.restartAPI()
	release()
	s.Settles("VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
	missed := follow(t, s.With("Last-Event-ID: "+stream.lastID)).
		until(func(op client.Operation) bool { return op.Action == "confirmResize" })
	assert.Equal(t, []string{request, "done"}, []string{missed[len(missed)-2].RequestID, missed[len(missed)-2].State})
	s.Get("/ferry/v1/events?after=soon").Refused(400, "the id of an event")
}
