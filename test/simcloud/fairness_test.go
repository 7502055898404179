package simcloud_test

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/wire"
	. "github.com/ferry/ferry/test/apitest"
)

func TestARefusedRequestTravelsNowhereAndIsQuotedBriefly(t *testing.T) {
	c := newCloud(t, 0)
	u, long := c.admin.NewTenant("ann", "member"), strings.Repeat("x", 900_000)
	var sent atomic.Int64
	c.link.edit.Store(new(func(body []byte) []byte {
		if bytes.Contains(body, []byte(wire.CreateServer)) {
			sent.Add(1)
		}
		return body
	}))
	for _, field := range []string{
		"name", "imageRef", "flavorRef", "description", "key_name", "availability_zone", "OS-DCF:diskConfig", long,
	} {
		reply := c.postServer(u, JSONf(`, %s: %s`, field, long[:len(long)-len(field)])).Want(http.StatusBadRequest)
		assert.Less(t, len(reply.Body), 1500, "%.20s", field)
	}
	u.Post("servers", strings.Repeat(`{"a":`, 30)+JSONf("%s", long)+strings.Repeat("}", 30)).Want(http.StatusBadRequest)
	assert.Less(t, len(u.Get("servers/"+long[:50000]).Want(http.StatusNotFound).Body), 1500)
	assert.Zero(t, sent.Load())
	assert.Less(t, len(c.admin.Get("/ferry/v1/audit?user_name=ann").Body), 100_000)
}

// stall sends the head of a request and no more, and returns the status that it gets, if any.
func stall(t *testing.T, u User, head string) <-chan int {
	conn, err := net.Dial("tcp", strings.TrimPrefix(u.URL, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "%s\r\nHost: ferry\r\nX-Auth-Token: %s\r\n\r\n", head, u.Token)
	require.NoError(t, err)
	status := make(chan int, 1)
	go func() {
		var code int
		_, _ = fmt.Fscanf(conn, "HTTP/1.1 %d", &code)
		status <- code
	}()
	return status
}

func TestAMemberCannotTakeEveryStreamUploadOrLogin(t *testing.T) {
	c := newCloud(t, 0)
	greedy, other := c.admin.NewTenant("greedy", "member"), c.admin.NewTenant("other", "member")

	statuses := map[int]int{}
	for range 33 {
		statuses[<-stall(t, greedy, "GET /ferry/v1/events HTTP/1.1")]++
	}
	assert.Equal(t, map[int]int{200: 32, 429: 1}, statuses)
	assert.Equal(t, http.StatusOK, other.Status(http.MethodGet, "/ferry/v1/events", ""))

	// The API answers 100 Continue to each upload that it has admitted.
	upload := func() int {
		id := greedy.Post(imagesPath, `{"disk_format": "raw"}`).Want(http.StatusCreated).Text("id")
		return <-stall(t, greedy,
			"PUT "+imagesPath+"/"+id+
				"/file HTTP/1.1\r\nContent-Type: application/octet-stream\r\nContent-Length: 99\r\nExpect: 100-continue")
	}
	for range 16 {
		require.Equal(t, http.StatusContinue, upload())
	}
	assert.Equal(t, http.StatusTooManyRequests, upload())
	_, reply := other.Upload(`{"disk_format": "raw"}`, []byte("x"))
	reply.Want(http.StatusNoContent)

	assert.Positive(t,
		concurrently(60, func(i int) Reply {
			return loginAs(greedy, fmt.Sprint("nobody", i), "guess")
		})[http.StatusTooManyRequests])
	loginAs(other, "other", "pw").Want(http.StatusCreated)
}
