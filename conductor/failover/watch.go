package failover

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// watch is what one conductor knows of the silent hosts, and of its own fitness to judge them. Every conductor
// watches, and the database lets only one begin a host's failover.
type watch struct {
	mu sync.Mutex
	// lastTouch is when the broker and the database last answered.
	lastTouch time.Time
	// Until doubtUntil, silence may be the controller's fault or the network's, for the reason in doubt.
	doubtUntil time.Time
	doubt      hold
	// judging has the hosts that are being judged, and held those that are down and not fenced.
	judging map[string]bool
	held    map[string]hold
}

// silentHost is a host that has sent no heartbeat for half of conductor.service_down_time.
type silentHost struct {
	Name string
	// Left is the number of milliseconds until its last heartbeat expires.
	Left int64
	// Expected means that it is in a maintenance, or is disabled and empty.
	Expected bool
}

// silentHosts lists the silent hosts that are not forced down, and says whether they are too many. Hosts that are
// cut off together expire one by one, so each counts from well before its heartbeat does.
func (s *Service) silentHosts(query *gorm.DB) (silent []silentHost, tooMany *hold, err error) {
	clock := db.Clock(query)
	silent, err = db.All[silentHost](query.Raw("SELECT name, alive_until - "+clock+" AS `left`, "+
		"(EXISTS (SELECT 1 FROM turns JOIN upkeeps ON upkeeps.id = upkeep_id "+
		"WHERE turns.host = hosts.name AND state IN ? AND phase NOT IN ?) OR "+
		"disabled AND NOT EXISTS (SELECT 1 FROM claims WHERE claims.host = hosts.name AND purpose = ?)) AS expected "+
		"FROM hosts WHERE NOT forced_down AND alive_until < "+clock+" + ?",
		hostop.HoldingHosts, append([]hostop.HostPhase{hostop.HostWaiting}, hostop.HostsFinished...), ledger.Guest,
		(s.downTime / 2).Milliseconds()))
	var count, all int64
	for _, host := range silent {
		if !host.Expected {
			count++
		}
	}
	if err != nil || count <= 1 {
		return silent, nil, err
	}
	err = query.Model(&hostdb.Host{}).Where("NOT forced_down").Count(&all).Error
	if percent := int64(s.cfg.Failover.MaxSilentPercent); count*100 > all*percent {
		tooMany = &hold{causeTooMany, fmt.Sprintf(
			"%d of %d hosts went silent at once, which is more than failover.max_silent_percent (%d)", count, all, percent)}
	}
	return silent, tooMany, err
}

// Watch judges each host that goes silent, until ctx ends. It finds a host well before its heartbeat expires, so
// the pause between its looks delays no failover.
func (s *Service) Watch(ctx context.Context) {
	var judges sync.WaitGroup
	defer s.changeHeld(func(held map[string]hold) { clear(held) })
	defer judges.Wait()
	for ok := true; ok; ok = backoff.Sleep(ctx, s.downTime/8) == nil {
		for _, host := range s.look(ctx) {
			judges.Go(func() {
				defer s.watch.doneJudging(host)
				err := panics.Catch(ctx, s.log, func() error { return s.judge(ctx, host) })
				if err != nil && ctx.Err() == nil {
					s.log.Warn("cannot judge a silent host", "host", host, "error", err)
				}
			})
		}
	}
}

// look checks that this conductor is in touch, and returns the hosts that are to be judged now.
func (s *Service) look(ctx context.Context) (due []string) {
	asking, cancel := context.WithTimeout(ctx, s.downTime/2)
	defer cancel()
	_, brokerErr := rpc.Call(asking, s.node, s.node.Address(), wire.Echo, wire.None{})
	silent, tooMany, err := s.silentHosts(s.db.Read(ctx))
	s.noteTouch(cmp.Or(brokerErr, err) == nil, tooMany)
	if err != nil {
		return nil
	}
	w := &s.watch
	w.mu.Lock()
	held := map[string]hold{}
	for _, host := range silent {
		why, judged := w.held[host.Name]
		if host.Expected {
			why, judged = inMaintenance, true
		} else if time.Now().Before(w.doubtUntil) {
			why, judged = w.doubt, true
		}
		if judged && host.Left <= 0 {
			held[host.Name] = why
		}
		if !host.Expected && !w.judging[host.Name] && time.Until(w.doubtUntil) < s.downTime/2 {
			w.judging[host.Name], due = true, append(due, host.Name)
		}
	}
	s.replaceHeld(held)
	w.mu.Unlock()
	return due
}

// noteTouch begins a time of doubt after any gap in this conductor's touch, and after too many hosts were silent.
// Hosts come back one by one too, so the last of them must get a full conductor.service_down_time.
func (s *Service) noteTouch(inTouch bool, tooMany *hold) {
	w, now := &s.watch, time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !inTouch || now.Sub(w.lastTouch) > s.downTime/2 {
		w.doubtUntil, w.doubt = now.Add(s.downTime), controllerAway
	} else if tooMany != nil {
		w.doubtUntil, w.doubt = now.Add(s.downTime), *tooMany
	}
	w.lastTouch = time.Time{}
	if inTouch {
		w.lastTouch = now
	}
}

// doubtLeft is how long this conductor may not judge for.
func (s *Service) doubtLeft() time.Duration {
	w := &s.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.lastTouch) > s.downTime/2 {
		return s.downTime
	}
	return time.Until(w.doubtUntil)
}

func (w *watch) doneJudging(host string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.judging, host)
}
