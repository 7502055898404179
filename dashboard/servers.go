package dashboard

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
)

const (
	historyLength = 10
	// A server's page shows the end of its console log, and does not wait long for a host that does not answer.
	consoleTailLines = 40
	consoleTimeout   = 3 * time.Second
)

func searchServers(v *pageRequest, search client.ServerSearch) (listing[client.ServerSummary], error) {
	read := func(p client.Page) ([]client.ServerSummary, error) {
		return v.api.SearchServers(v.Context(), search, p)
	}
	return readPage(v, "after", pageSize, read, func(s client.ServerSummary) string { return s.ID })
}

func showServers(v *pageRequest) (any, error) {
	v.Title = "Servers"
	return searchServers(v, client.ServerSearch{
		Text: strings.TrimSpace(v.Field("q")), Status: v.Field("status"), Host: strings.TrimSpace(v.Field("host")),
	})
}

// server fetches the server that the path names, and sets the page's title from its name.
func (v *pageRequest) server(titlePrefix string) (client.Server, error) {
	server, err := v.api.Server(v.Context(), v.PathValue("server"))
	v.Title = titlePrefix + server.Name
	return server, err
}

type serverPage struct {
	client.Server
	Moves   listing[client.Move]
	History listing[client.Operation]
	// Console is nil until the page's stream has read it.
	Console *consoleLog
}

type consoleLog struct {
	Text    string
	Failure *client.Error
}

// Can reports whether the server is idle, and in a state that admits an action.
func (p serverPage) Can(action cloud.Action) bool {
	state, _, _ := cloud.StatesOf(p.Status)
	return p.Task == "" && operation.Of(action).Allows(state)
}

func showServer(v *pageRequest) (any, error) {
	server, err := v.server("")
	if err != nil {
		return nil, err
	}
	p := serverPage{Server: server}
	var historyErr error
	p.Moves, err = listMoves(v, client.MoveFilter{ServerID: server.ID}, historyLength)
	p.History, historyErr = readPage(v, "before", historyLength, func(page client.Page) ([]client.Operation, error) {
		return v.api.History(v.Context(), server.ID, page)
	}, func(op client.Operation) string { return op.RequestID })
	if v.Streaming {
		ctx, cancel := context.WithTimeout(v.Context(), consoleTimeout)
		defer cancel()
		text, err := v.api.ConsoleLog(ctx, server.ID)
		lines := strings.SplitAfter(text, "\n")
		p.Console = &consoleLog{strings.Join(lines[max(len(lines)-consoleTailLines, 0):], ""), asClientError(err)}
	}
	return p, cmp.Or(err, historyErr)
}

func showConsole(v *pageRequest) (any, error) {
	server, err := v.server("Console log of ")
	if err != nil {
		return nil, err
	}
	text, err := v.api.ConsoleLog(v.Context(), server.ID)
	return serverPage{Server: server, Console: &consoleLog{text, asClientError(err)}}, nil
}

var serverActions = map[string]action{
	"start":   onServer((*client.Client).Start, ""),
	"stop":    onServer((*client.Client).Stop, ""),
	"confirm": onServer((*client.Client).Confirm, ""),
	"delete":  onServer((*client.Client).DeleteServer, "/servers"),
}

func onServer(ask func(*client.Client, context.Context, string) (client.Request, error), next string) action {
	return func(v *pageRequest) (string, error) {
		server, err := v.server("")
		if err == nil {
			_, err = ask(v.api, v.Context(), server.ID)
		}
		return next, err
	}
}
