package rest

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/gorilla/mux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/fault"
)

func TestPastTheMostRequestsTheRestAreToldToComeBack(t *testing.T) {
	router, entered, release := mux.NewRouter(), make(chan struct{}), make(chan struct{})
	wait := func(r *Request) (Reply, error) {
		entered <- struct{}{}
		<-release
		return Empty(http.StatusNoContent), r.Context().Err()
	}
	stream := func(r *Request) (Reply, error) {
		_, err := r.Stream("text/plain")
		assert.NoError(t, err)
		return wait(r)
	}
	(&Server{MaxRequests: 1, Log: slog.New(slog.DiscardHandler)}).Mount(router, API{
		Routes: []Route{Get("/wait", Public, wait), Get("/stream", Public, stream)},
	})
	get := func(path string) *httptest.ResponseRecorder {
		reply := httptest.NewRecorder()
		router.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
		return reply
	}
	var held sync.WaitGroup
	for _, path := range []string{"/stream", "/wait"} {
		held.Go(func() { get(path) })
		<-entered
	}
	refused := get("/other")
	assert.Equal(t, http.StatusTooManyRequests, refused.Code)
	assert.Equal(t, "1", refused.Header().Get("Retry-After"))
	close(release)
	held.Wait()
	assert.Equal(t, http.StatusNotFound, get("/other").Code)
}

func TestAClientThatSendsAllBeforeItReadsLearnsWhyItWasRefused(t *testing.T) {
	router := mux.NewRouter()
	(&Server{Log: slog.New(slog.DiscardHandler)}).Mount(router,
		API{Routes: []Route{Put("/file", Public, func(*Request) (Reply, error) {
			return Reply{}, fault.New(fault.TooLarge, "The file is too large.")
		})}})
	server := httptest.NewServer(router)
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()

	request, err := http.NewRequest(http.MethodPut, server.URL+"/file", bytes.NewReader(make([]byte, 32<<20)))
	require.NoError(t, err)
	require.NoError(t, request.Write(conn))
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	reason, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, http.StatusRequestEntityTooLarge, response.StatusCode)
	assert.Contains(t, string(reason), "The file is too large.")
}
