package apitest

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// waitTimeout is long because these tests do not measure speed. It only ends a test that would hang.
const waitTimeout = 3 * time.Minute

const shortestPause = 25 * time.Millisecond

// Until polls on the test's own goroutine, so that the condition may fail the test.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	poll(t, what, shortestPause, holds)
}

// poll pauses for a fifth of the time that it has waited so far, between shortestPause and longestPause.
func poll(t testing.TB, what string, longestPause time.Duration, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(min(max(time.Since(began)/5, shortestPause), longestPause)) {
		require.Less(t, time.Since(began), waitTimeout, "gave up waiting until %s", what)
	}
}

// NewTenant creates a project and a user of the same name, who has a role in it. u must be an administrator.
func (u User) NewTenant(name, role string) User {
	project := u.Post("/identity/v3/projects", JSONf(`{"project": {"name": %s}}`, name)).
		Want(http.StatusCreated).Text("project/id")
	return u.NewUser(name, project, role)
}

// NewUser creates a user with a role in a project and the password "pw". u must be an administrator.
func (u User) NewUser(name, project, role string) User {
	user := u.Post("/identity/v3/users", JSONf(`{"user": {"name": %s, "password": "pw"}}`, name)).
		Want(http.StatusCreated).Text("user/id")
	u.Do(http.MethodPut, "/identity/v3/projects/"+project+"/users/"+user+"/roles/"+role, "").Want(http.StatusNoContent)
	return login(u.T, u.URL, name, "pw", JSONf(`{"id": %s}`, project))
}

// NewFlavor makes a flavor whose id is its name. sizes is the rest of its JSON.
func (u User) NewFlavor(name, sizes string) {
	u.Post("flavors", JSONf(`{"flavor": {"id": %s, "name": %[1]s, `, name)+sizes+"}}").Want(http.StatusOK)
}

// Upload makes an image from the given JSON, sends its file, and returns its id and the upload's reply.
func (u User) Upload(image string, content []byte) (string, Reply) {
	id := u.Post("/image/v2/images", image).Want(http.StatusCreated).Text("id")
	return id, u.With("Content-Type: application/octet-stream").
		Do(http.MethodPut, "/image/v2/images/"+id+"/file", string(content))
}

// NewImage makes a public image.
func (u User) NewImage(format string, content []byte) string {
	id, reply := u.Upload(JSONf(`{"name": "image", "visibility": "public", "disk_format": %s}`, format), content)
	reply.Want(http.StatusNoContent)
	return id
}

// Server is one server, as one user sees it.
type Server struct {
	User
	ID string
}

// Create requests a server and does not wait for it. more is extra JSON fields for the server object,
// starting with a comma.
func (u User) Create(name, flavor, image, more string) Server {
	body := JSONf(`{"server": {"name": %s, "flavorRef": %s, "imageRef": %s, "networks": "none"`, name, flavor, image) +
		more + "}}"
	return Server{u, u.At("2.84").Post("servers", body).Want(http.StatusAccepted).Text("server/id")}
}

// Boot creates a server and waits until it is active.
func (u User) Boot(flavor, image string) Server {
	s := u.Create("server", flavor, image, "")
	s.Settles("ACTIVE")
	return s
}

// As is the server as another user sees it.
func (s Server) As(u User) Server { return Server{u, s.ID} }

// Show returns the server's object.
func (s Server) Show() Reply { return s.Get("servers/" + s.ID).Want(http.StatusOK).Part("server") }

// Host returns the server's host, which only administrators can see.
func (s Server) Host() string { return s.Show().Text("OS-EXT-SRV-ATTR:host") }

// Act posts an action.
func (s Server) Act(body string) Reply { return s.Post("servers/"+s.ID+"/action", body) }

// Console returns the console log.
func (s Server) Console() string {
	return s.Act(`{"os-getConsoleOutput": {}}`).Want(http.StatusOK).Text("output")
}

// Latest returns the server's latest operation, from Ferry's own API.
func (s Server) Latest() Reply {
	request := s.At("2.84").Get("servers/" + s.ID + "/os-instance-actions").
		Want(http.StatusOK).Text("instanceActions/0/request_id")
	return s.Get("/ferry/v1/servers/" + s.ID + "/operations/" + request).Want(http.StatusOK).Part("operation")
}

// Ends waits for the latest operation to end, and returns it.
func (s Server) Ends() Reply {
	s.T.Helper()
	var op Reply
	poll(s.T, "the operation ends", 200*time.Millisecond, func() bool {
		op = s.Latest()
		return op.Has("finished_at")
	})
	return op
}

// Settles waits like Ends, and then requires that the server has no task and has the status.
func (s Server) Settles(status string) Reply {
	s.T.Helper()
	op, shown := s.Ends(), s.Show()
	require.Equal(s.T, status, shown.Text("status"), "%s", op.Body)
	require.Equal(s.T, "null", shown.Text("OS-EXT-STS:task_state"))
	return op
}

// Does posts an action and waits for it. The action must succeed, and leave the server with the status.
func (s Server) Does(action, status string) Reply {
	s.T.Helper()
	return s.Succeeds(s.Act(action), status)
}

// Delete deletes the server and waits until its hosts have removed it.
func (s Server) Delete() {
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
	s.Ends()
	s.Get("servers/" + s.ID).Want(http.StatusNotFound)
}

// These are the request bodies of the actions that take no arguments.
const (
	Migrate     = `{"migrate": null}`
	MigrateLive = `{"os-migrateLive": {"host": null, "block_migration": "auto"}}`
	Confirm     = `{"confirmResize": null}`
	Revert      = `{"revertResize": null}`
	Stop        = `{"os-stop": null}`
	Start       = `{"os-start": null}`
	Pause       = `{"pause": null}`
	Unpause     = `{"unpause": null}`
	Suspend     = `{"suspend": null}`
	Resume      = `{"resume": null}`

	Reboot     = `{"reboot": {"type": "SOFT"}}`
	HardReboot = `{"reboot": {"type": "HARD"}}`
)

// ResizeTo is the body of a resize.
func ResizeTo(flavor string) string { return JSONf(`{"resize": {"flavorRef": %s}}`, flavor) }

// MigrateTo is the body of a migration to a host.
func MigrateTo(host string) string { return JSONf(`{"migrate": {"host": %s}}`, host) }

// MigrateLiveTo is the body of a live migration to a host.
func MigrateLiveTo(host string) string {
	return JSONf(`{"os-migrateLive": {"host": %s, "block_migration": "auto"}}`, host)
}

// Move returns the server's latest move, with its steps.
func (s Server) Move() Reply {
	id := s.Get("/ferry/v1/moves?limit=1&server=" + s.ID).Want(http.StatusOK).Text("moves/0/id")
	return s.Get("/ferry/v1/moves/" + id).Want(http.StatusOK).Part("move")
}

// ResizeLive asks Ferry's own API for a live resize. more is extra JSON fields, starting with a comma.
func (s Server) ResizeLive(flavor, more string) Reply {
	return s.Post("/ferry/v1/servers/"+s.ID+"/moves", JSONf(`{"live": true, "flavor_id": %s`, flavor)+more+"}")
}

// Decide asks Ferry's own API for a "confirm" or a "revert".
func (s Server) Decide(decision, options string) Reply {
	return s.Post("/ferry/v1/servers/"+s.ID+"/"+decision, options)
}

// Succeeds waits for a request's operation, which must succeed and leave the server with the status.
func (s Server) Succeeds(request Reply, status string) Reply {
	s.T.Helper()
	require.Contains(s.T, []int{http.StatusAccepted, http.StatusNoContent}, request.Status, "%s", request.Body)
	op := s.Settles(status)
	require.Equal(s.T, "done", op.Text("state"), "%s", op.Body)
	return op
}
