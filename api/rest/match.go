package rest

import (
	"net/http"
	"strings"
	"sync"

	"github.com/gorilla/mux"
)

// matchLazily matches as a route of mux does, but first compares the fixed text at both ends of the path. That
// spares a request most of the routes' regular expressions, and each is compiled only once a request needs it.
func matchLazily(method, path string, handler http.Handler) mux.MatcherFunc {
	prefix, _, _ := strings.Cut(path, "{")
	suffix := path[strings.LastIndex(path, "}")+1:]
	route := sync.OnceValue(func() *mux.Route { return mux.NewRouter().Handle(path, handler).Methods(method) })
	return func(r *http.Request, match *mux.RouteMatch) bool {
		return strings.HasPrefix(r.URL.Path, prefix) && strings.HasSuffix(r.URL.Path, suffix) && route().Match(r, match)
	}
}
