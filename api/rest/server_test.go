package rest

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gorilla/mux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/fault"
)

func TestAClientThatSendsAllBeforeItReadsLearnsWhyItWasRefused(t *testing.T) {
	router := mux.NewRouter()
	(&Server{Log: slog.New(slog.DiscardHandler)}).Mount(router, API{Routes: []Route{Put("/file", Public, func(*Request) (Reply, error) {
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
