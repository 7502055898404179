package rest

import (
	"context"
	"crypto/sha256"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/share"
)

// A request waits in its user's own queue, by a weight that stands for the bytes it will hold: those of its body,
// or a whole share for a list. So a user who sends many, or large ones, slows only that user's own.
const (
	lightRead   = share.Whole / 4
	lightChange = share.Whole / 16
	// heavyAtOnce is how many users can have their whole share of heavy requests under way.
	heavyAtOnce = 16
	minPatience = 30 * time.Second

	// A member's changes are paced, since each costs every role something and stays in the audit log.
	changesPerSecond, changeBurst = 50, 500
	// refusalPause keeps a client that asks again at once from keeping the process busy with refusals.
	// It varies by half either way, so that those refused together do not come back together.
	refusalPause = time.Second
	// crowd is how many requests from one address make its failures wait for that pause.
	crowd = 16
	// remembered is how many tokens and users the process keeps in mind.
	remembered = 16384
)

// Kind is a kind of request that lasts, and so has places of its own.
type Kind string

// The kinds that last.
const (
	Streams   Kind = "streams"
	Uploads   Kind = "uploads"
	Downloads Kind = "downloads"
)

// load is what a server knows of its callers' requests.
type load struct {
	// Those with no known token go by their address, and take no user's place.
	users, strangers       share.Slots
	lasting                map[Kind]*share.Slots
	reads, changes, copies share.Queues
	heavy                  *semaphore.Weighted
	// holders maps tokens' digests to their users. It only picks a request's queue: every token is still validated.
	holders *lru.Cache[[sha256.Size]byte, string]
	paces   *lru.Cache[string, *rate.Limiter]
}

func newLoad(maxRequests int) *load {
	l := &load{
		users:     share.Slots{Total: maxRequests},
		strangers: share.Slots{Total: maxRequests},
		heavy:     semaphore.NewWeighted(heavyAtOnce * share.Cores() * share.Whole),
		lasting: map[Kind]*share.Slots{
			Streams: {Total: 1024, Each: 32}, Uploads: {Total: 256, Each: 16}, Downloads: {Total: 256, Each: 16},
		},
	}
	l.holders, _ = lru.New[[sha256.Size]byte, string](remembered) // it fails only for a size of 0
	l.paces, _ = lru.New[string, *rate.Limiter](remembered)
	return l
}

// place is what a request holds of the load.
type place struct {
	// user is "" while the request goes by its address.
	user           string
	slot, queue    func()
	crowded, heavy bool
}

func release(held *func()) {
	if *held != nil {
		(*held)()
		*held = nil
	}
}

func tooMany(what, format string, args ...any) error {
	metrics.Overloads.WithLabelValues(what).Inc()
	return fault.New(fault.TooMany, format+", so this one was not begun; try again.", args...)
}

func (r *Request) holder() string {
	if r.place.user == "" {
		return "address " + r.Source()
	}
	return "user " + r.place.user
}

// enter makes a request wait its turn, or turns it away, before it has cost the database anything.
func (r *Request) enter(user string) error {
	r.leave()
	slots, weight := &r.server.load.strangers, int64(lightRead)
	r.place.user = user
	if user != "" {
		slots = &r.server.load.users
	}
	var held int
	r.place.slot, held = slots.Take(r.holder())
	if r.place.slot == nil {
		return tooMany("requests", "The API has %d of your requests under way, which is your share of api.max_requests",
			held)
	}
	r.place.crowded = held >= crowd
	if user != "" && !r.isRead() {
		switch size := r.ContentLength; {
		case r.Header.Get("Content-Type") == OctetStream, size > maxBodyBytes: // neither is held in memory
			weight = lightChange
		case size < 0:
			weight = maxBodyBytes
		default:
			weight = max(size, lightChange)
		}
	}
	return r.wait(weight)
}

func (r *Request) isRead() bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

func (r *Request) wait(weight int64) error {
	r.Idle()
	l, ctx := r.server.load, r.Context()
	patience := max(r.server.Patience, minPatience)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	queues := &l.changes
	if r.isRead() {
		queues = &l.reads
	}
	leave, err := queues.Enter(ctx, r.holder(), weight)
	r.place.queue = leave
	if err == nil && weight > lightRead {
		err = l.heavy.Acquire(ctx, weight)
		if err == nil {
			r.place.queue = sync.OnceFunc(func() { l.heavy.Release(weight); leave() })
		}
	}
	if err != nil {
		return tooMany("waiting", "Earlier requests have kept this one waiting for %s", patience)
	}
	return nil
}

// Heavy waits until the request can have its user's whole share, as one that reads a list or makes a key must.
func (r *Request) Heavy() error {
	if r.place.heavy || len(r.body) > lightChange { // such a body has waited for its own weight
		return nil
	}
	r.place.heavy = true
	return r.wait(share.Whole)
}

// Idle lets the user's other requests go ahead of one that will mostly wait.
func (r *Request) Idle() { release(&r.place.queue) }

// Detach stops counting a request that has a limit of its own elsewhere.
func (r *Request) Detach() { r.leave() }

// Lasting counts an authenticated request among its user's streams, uploads or downloads, in place of its requests.
func (r *Request) Lasting(kind Kind) error {
	slot, held := r.server.load.lasting[kind].Take(r.Caller.UserID)
	if slot == nil {
		return tooMany(string(kind), "This API process has %d of your %s open, which is your share", held, kind)
	}
	r.leave()
	r.place.slot = slot
	return nil
}

func (r *Request) leave() {
	release(&r.place.queue)
	release(&r.place.slot)
}

func (r *Request) knownUser() string {
	user, _ := r.server.load.holders.Get(sha256.Sum256([]byte(r.Token())))
	return user
}

// Issued notes whose a new token is, so that its first request waits behind no stranger's.
func (r *Request) Issued(token string) {
	r.server.load.holders.Add(sha256.Sum256([]byte(token)), r.Caller.Name())
}

// admit authenticates the request, and moves it to its user's queue if it is not there yet.
func (r *Request) admit() error {
	if err := r.Authenticate(); err != nil || r.place.user != "" {
		return err
	}
	r.Issued(r.Token())
	return r.enter(r.Caller.Name())
}

func (r *Request) pace() error {
	if r.Caller.Admin() || r.Caller.Has(cloud.RoleFleet) {
		return nil
	}
	limiter, known := r.server.load.paces.Get(r.Caller.UserID)
	if !known {
		limiter = rate.NewLimiter(changesPerSecond, changeBurst)
		r.server.load.paces.Add(r.Caller.UserID, limiter)
	}
	return limiter.Wait(r.Context())
}

// throttle delays a refusal that its caller is likely to bring on again at once. The request no longer counts meanwhile.
func (r *Request) throttle(status int, began time.Time) {
	if status == http.StatusTooManyRequests || r.place.crowded && r.place.user == "" && status >= http.StatusBadRequest {
		r.leave()
		_ = backoff.Sleep(r.Context(), refusalPause/2+rand.N(refusalPause)-time.Since(began))
	}
}
