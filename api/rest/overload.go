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

// Each user has a queue of their own, so a user who sends many or large requests slows down nobody else. A
// request's weight in the queue stands for the memory that it will hold: the size of its body, or the user's
// whole share for a list.
const (
	readWeight      = share.FullWeight / 4
	minChangeWeight = share.FullWeight / 16
	// maxHeavyUsers is how many users can have their whole share of heavy requests under way.
	maxHeavyUsers   = 16
	minQueueTimeout = 30 * time.Second

	// A member's changes are rate-limited, because each one makes work for every service and stays in the audit
	// log.
	changesPerSecond, changeBurst = 50, 500
	// refusalDelay keeps a client that retries at once from keeping the process busy with refusals. It has a
	// jitter of 50% either way, so that clients that were refused together do not retry together.
	refusalDelay = time.Second
	// manyRequests is how many requests an address must have open before its failures are delayed too.
	manyRequests = 16
	// cacheSize is the number of entries in tokenUsers and in changeLimiters.
	cacheSize = 16384
)

// LongRunningKind is a kind of long-running request. Each kind has its own limit on open requests.
type LongRunningKind string

// These are the kinds of long-running request.
const (
	Streams   LongRunningKind = "streams"
	Uploads   LongRunningKind = "uploads"
	Downloads LongRunningKind = "downloads"
)

// limits holds a server's slots, queues and rate limiters, which protect it from overload.
type limits struct {
	// Requests with no known token are counted by address in anonymous, so they cannot use up the users' slots.
	users, anonymous        share.Slots
	longRunning             map[LongRunningKind]*share.Slots
	reads, changes, uploads share.Queues
	heavy                   *semaphore.Weighted
	// tokenUsers maps a token's digest to its user. It only picks the queue; every token is still validated.
	tokenUsers     *lru.Cache[[sha256.Size]byte, string]
	changeLimiters *lru.Cache[string, *rate.Limiter]
}

func newLimits(maxRequests int) *limits {
	l := &limits{
		users:     share.Slots{Total: maxRequests},
		anonymous: share.Slots{Total: maxRequests},
		heavy:     semaphore.NewWeighted(maxHeavyUsers * share.Cores() * share.FullWeight),
		longRunning: map[LongRunningKind]*share.Slots{
			Streams: {Total: 1024, Each: 32}, Uploads: {Total: 256, Each: 16}, Downloads: {Total: 256, Each: 16},
		},
	}
	l.tokenUsers, _ = lru.New[[sha256.Size]byte, string](cacheSize) // New fails only for a size of 0.
	l.changeLimiters, _ = lru.New[string, *rate.Limiter](cacheSize)
	return l
}

// usage is what one request holds of the server's limits.
type usage struct {
	// user is "" while the request is counted by its address.
	user                    string
	releaseSlot, leaveQueue func()
	manyOpen, heavy         bool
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

func (r *Request) queueKey() string {
	if r.usage.user == "" {
		return "address " + r.Source()
	}
	return "user " + r.usage.user
}

// enqueue takes a slot for the request and waits in its queue, or refuses it. This happens before the request
// costs the database anything.
func (r *Request) enqueue(user string) error {
	r.releaseLimits()
	slots, weight := &r.server.limits.anonymous, int64(readWeight)
	r.usage.user = user
	if user != "" {
		slots = &r.server.limits.users
	}
	var held int
	r.usage.releaseSlot, held = slots.Take(r.queueKey())
	if r.usage.releaseSlot == nil {
		return tooMany("requests", "The API has %d of your requests under way, which is your share of api.max_requests",
			held)
	}
	r.usage.manyOpen = held >= manyRequests
	if user != "" && !r.isRead() {
		size := r.ContentLength
		switch {
		case r.Header.Get("Content-Type") == OctetStream, size > maxBodyBytes: // Neither is held in memory.
			weight = minChangeWeight
		case size < 0:
			weight = maxBodyBytes
		default:
			weight = max(size, minChangeWeight)
		}
	}
	return r.wait(weight)
}

func (r *Request) isRead() bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

func (r *Request) wait(weight int64) error {
	r.LeaveQueue()
	l, ctx := r.server.limits, r.Context()
	timeout := max(r.server.QueueTimeout, minQueueTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	queues := &l.changes
	if r.isRead() {
		queues = &l.reads
	}
	leave, err := queues.Enter(ctx, r.queueKey(), weight)
	r.usage.leaveQueue = leave
	if err == nil && weight > readWeight {
		err = l.heavy.Acquire(ctx, weight)
		if err == nil {
			r.usage.leaveQueue = sync.OnceFunc(func() { l.heavy.Release(weight); leave() })
		}
	}
	if err != nil {
		return tooMany("waiting", "Earlier requests have kept this one waiting for %s", timeout)
	}
	return nil
}

// WaitAsHeavy waits until the request can have its user's whole share. Call it before costly work, such as reading
// a list or generating a key.
func (r *Request) WaitAsHeavy() error {
	// A request with a large body has already waited, with the weight of that body.
	if r.usage.heavy || len(r.body) > minChangeWeight {
		return nil
	}
	r.usage.heavy = true
	return r.wait(share.FullWeight)
}

// LeaveQueue leaves the queue, so that the user's other requests can go ahead while this one mostly waits.
func (r *Request) LeaveQueue() { release(&r.usage.leaveQueue) }

// Detach stops counting a request that has a limit of its own elsewhere.
func (r *Request) Detach() { r.releaseLimits() }

// CountLongRunning counts an authenticated request against its user's limit on streams, uploads or downloads, instead
// of the limit on ordinary requests.
func (r *Request) CountLongRunning(kind LongRunningKind) error {
	slot, held := r.server.limits.longRunning[kind].Take(r.Caller.UserID)
	if slot == nil {
		return tooMany(string(kind), "This API process has %d of your %s open, which is your share", held, kind)
	}
	r.releaseLimits()
	r.usage.releaseSlot = slot
	return nil
}

func (r *Request) releaseLimits() {
	release(&r.usage.leaveQueue)
	release(&r.usage.releaseSlot)
}

func (r *Request) cachedUser() string {
	user, _ := r.server.limits.tokenUsers.Get(sha256.Sum256([]byte(r.Token())))
	return user
}

// CacheToken records which user a token belongs to, so that its next request goes straight to that user's queue
// rather than behind anonymous requests.
func (r *Request) CacheToken(token string) {
	r.server.limits.tokenUsers.Add(sha256.Sum256([]byte(token)), r.Caller.Name())
}

// authenticateAndRequeue authenticates the request, and moves it to its user's queue if it is not there yet.
func (r *Request) authenticateAndRequeue() error {
	if err := r.Authenticate(); err != nil || r.usage.user != "" {
		return err
	}
	r.CacheToken(r.Token())
	return r.enqueue(r.Caller.Name())
}

func (r *Request) limitChangeRate() error {
	if r.Caller.Admin() || r.Caller.Has(cloud.RoleFleet) {
		return nil
	}
	limiter, known := r.server.limits.changeLimiters.Get(r.Caller.UserID)
	if !known {
		limiter = rate.NewLimiter(changesPerSecond, changeBurst)
		r.server.limits.changeLimiters.Add(r.Caller.UserID, limiter)
	}
	return limiter.Wait(r.Context())
}

// delayRefusal delays an error reply that the client is likely to provoke again at once. The request gives up
// its slot while it waits.
func (r *Request) delayRefusal(status int, began time.Time) {
	if status == http.StatusTooManyRequests || r.usage.manyOpen && r.usage.user == "" && status >= http.StatusBadRequest {
		r.releaseLimits()
		_ = backoff.Sleep(r.Context(), refusalDelay/2+rand.N(refusalDelay)-time.Since(began))
	}
}
