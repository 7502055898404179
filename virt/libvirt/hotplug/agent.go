package hotplug

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"slices"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
)

const (
	agentChannel = "org.qemu.guest_agent.0"
	// The guest is not trusted to answer, so each wait for it has a limit.
	agentSeconds = 5
	growTimeout  = 2 * time.Minute
)

//go:embed grow.sh
var growScript string

// ask sends the guest agent a command. Whatever goes wrong in the guest is a fault.Conflict.
func ask[Reply, Args any](ctx context.Context, r Resizer, id, name string, args Args) (Reply, error) {
	var reply struct{ Return Reply }
	command, err := json.Marshal(struct {
		Execute   string `json:"execute"`
		Arguments Args   `json:"arguments"`
	}{name, args})
	var answer lv.OptString
	err = cmp.Or(err, r.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		answer, err = conn.QEMUDomainAgentCommand(domain, string(command), agentSeconds, 0)
		return err
	}))
	err = cmp.Or(err, json.Unmarshal([]byte(strings.Join(answer, "")), &reply))
	if err != nil && ctx.Err() == nil && !fault.Is(err, fault.Unavailable) {
		err = fault.New(fault.Conflict, "the guest agent failed at %s: %.300s", name, err)
	}
	return reply.Return, err
}

type processor struct {
	ID     int64 `json:"logical-id"`
	Online bool  `json:"online"`
}

type memoryBlock struct {
	Index  int64 `json:"phys-index"`
	Online bool  `json:"online"`
}

// BringOnline leaves to the guest's own policy which zone its new memory joins.
func (r Resizer) BringOnline(ctx context.Context, id string) (int64, error) {
	blocks, err := ask[[]memoryBlock](ctx, r, id, "guest-get-memory-blocks", struct{}{})
	blocks = slices.DeleteFunc(blocks, func(b memoryBlock) bool { return b.Online })
	for i := range blocks {
		blocks[i].Online = true
	}
	if len(blocks) > 0 {
		_, err = ask[json.RawMessage](ctx, r, id, "guest-set-memory-blocks", map[string][]memoryBlock{"mem-blks": blocks})
	}
	if err != nil {
		return 0, err
	}
	processors, err := ask[[]processor](ctx, r, id, "guest-get-vcpus", struct{}{})
	present := int64(len(processors))
	offline := slices.DeleteFunc(processors, func(p processor) bool { return p.Online })
	if err != nil || len(offline) == 0 {
		return present, err
	}
	for i := range offline {
		offline[i].Online = true
	}
	started, err := ask[int64](ctx, r, id, "guest-set-vcpus", map[string][]processor{"vcpus": offline})
	return present - int64(len(offline)) + started, err
}

// GrowFilesystem runs grow.sh in the guest.
func (r Resizer) GrowFilesystem(ctx context.Context, id string) error {
	type process struct {
		PID int64 `json:"pid"`
	}
	type ending struct {
		Exited   bool   `json:"exited"`
		ExitCode *int   `json:"exitcode"`
		Stderr   []byte `json:"err-data"`
	}
	started, err := ask[process](ctx, r, id, "guest-exec", struct {
		Path    string   `json:"path"`
		Args    []string `json:"arg"`
		Capture bool     `json:"capture-output"`
	}{"/bin/sh", []string{"-c", growScript}, true})
	var end ending
	for deadline := time.Now().Add(growTimeout); err == nil && !end.Exited; {
		if time.Now().After(deadline) {
			return fault.New(fault.Conflict, "the guest has not finished growing its filesystem in %s", growTimeout)
		}
		end, err = ask[ending](ctx, r, id, "guest-exec-status", started)
		err = cmp.Or(err, backoff.Sleep(ctx, 50*time.Millisecond))
	}
	if err == nil && (end.ExitCode == nil || *end.ExitCode != 0) {
		return fault.New(fault.Conflict, "the guest could not grow its filesystem: %.500s",
			strings.TrimSpace(string(end.Stderr)))
	}
	return err
}
