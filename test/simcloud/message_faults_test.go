package simcloud_test

import (
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

// unreliableDelivery loses, repeats and delays messages, each with the given chance. Delays reorder them.
func unreliableDelivery(seed uint64, chance float64, delays *atomic.Int64) func([]byte, func()) {
	var mu sync.Mutex
	random := mathrand.New(mathrand.NewPCG(seed, 0))
	return func(_ []byte, deliver func()) {
		mu.Lock()
		roll, delay := random.Float64()/chance, time.Duration(random.ExpFloat64()*float64(200*time.Millisecond))
		mu.Unlock()
		lost, repeated, delayed := roll < 1, 1 <= roll && roll < 2, 2 <= roll && roll < 3
		if !lost && !delayed {
			deliver()
		}
		if repeated || delayed {
			delays.Add(1)
			time.AfterFunc(delay, func() { deliver(); delays.Add(-1) })
		}
	}
}

// userRequest is one request of a user's. The user then waits at most Patience for the server to be idle.
type userRequest struct {
	Server   int
	Action   string
	Patience time.Duration
}

// sendRequest sends a user's request. Any answer but an internal error is accepted, because other users act
// on the same servers.
func (c *cloud) sendRequest(request userRequest) {
	name := fmt.Sprint("server", request.Server)
	found := c.admin.Get("servers?name="+name).Want(http.StatusOK).Each("servers", "id")
	if len(found) == 0 {
		body := JSONf(`{"server": {"name": %s, "flavorRef": "small", "imageRef": %s, "networks": "none"}}`, name, c.image)
		assert.NotEqual(c.t, http.StatusInternalServerError, c.admin.Post("servers", body).Status)
		return
	}
	s := Server{User: c.admin, ID: found[0]}
	var reply Reply
	latest := migration(s)
	switch {
	case request.Action == "delete":
		reply = s.Do(http.MethodDelete, "servers/"+s.ID, "")
	case request.Action != "cancel":
		reply = s.Act(request.Action)
	case latest.Body != nil:
		reply = s.Post("/ferry/v1/moves/"+latest.Text("uuid")+"/cancel", "")
	}
	assert.NotEqual(c.t, http.StatusInternalServerError, reply.Status, "%s", reply.Body)
	for deadline := time.Now().Add(request.Patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		busy, _ := db.Exists[serverdb.Server](c.backends.DB.Read(c.t.Context()).Where("id = ? AND operation_id <> 0", s.ID))
		if !busy {
			return
		}
	}
}

func TestConcurrentRequestsSurviveMessagesThatAreLostRepeatedAndLate(t *testing.T) {
	services.Need(t, "a long time")
	c := newCloud(t, 3, "log.level=error", "resize.same_host=allow",
		"resize.max_concurrent_moves=2", "compute.memory_mb=2048", "bus.rpc_response_timeout=1500ms")
	c.startConductor("second conductor", &interceptor{})
	requests := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) userRequest {
		actions := []string{Migrate, Confirm, Revert, ResizeTo("large"), "cancel", Migrate, Confirm, Revert, "delete"}
		return userRequest{
			Server: rapid.IntRange(1, 3).Draw(t, "server"), Action: rapid.SampledFrom(actions).Draw(t, "action"),
			Patience: rapid.SampledFrom([]time.Duration{3 * time.Second, 0, 30 * time.Millisecond}).Draw(t, "patience"),
		}
	}), 10, 14)
	var moves int64
	rapid.Check(t, func(r *rapid.T) {
		var delays atomic.Int64
		var users sync.WaitGroup
		scripts := rapid.SliceOfN(requests, 3, 4).Draw(r, "users")
		c.link.intercept.Store(new(unreliableDelivery(rapid.Uint64().Draw(r, "seed"),
			rapid.Float64Range(0.03, 0.1).Draw(r, "chance"), &delays)))
		for _, script := range scripts {
			users.Go(func() {
				for _, request := range script {
					c.sendRequest(request)
				}
			})
		}
		users.Wait()
		c.waitUntilIdle()
		c.link.intercept.Store(nil)
		Until(t, "the late messages have come", func() bool { return delays.Load() == 0 })
		c.recovers(r)
		moves += int64(len(c.admin.Get("os-migrations").Each("migrations", "id")))
		c.empty()
	})
	assert.NotZero(t, moves)
}
