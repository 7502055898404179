package rbd

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// blocklistTime replaces Ceph's default of an hour, which a host that is cut off may well outlast.
const blocklistTime = 365 * 24 * time.Hour

// clientAddress matches the address of one client. With the nonce 0 it would stand for every client on its host.
var clientAddress = regexp.MustCompile(`^(?:v[12]:)?[\[0-9][0-9a-f.:\]]*/[1-9][0-9]*$`)

type client struct{ Address string }

func addresses(clients []client) (all []string) {
	for _, c := range clients {
		all = append(all, c.Address)
	}
	return all
}

func (p *Pool) watchers(ctx context.Context, image string) ([]string, error) {
	if err := checkNames(image); err != nil {
		return nil, err
	}
	status, err := ask[struct{ Watchers []client }](ctx, p, "rbd", "status", image)
	return addresses(status.Watchers), err
}

// onRecord runs rados on the object that lists an image's clients. The image's own metadata would not do: clones
// inherit that, and a change to it takes the lock from the guest.
func (p *Pool) onRecord(ctx context.Context, image, input, verb string, args ...string) ([]byte, error) {
	pool, name, _ := strings.Cut(image, "/")
	return p.run(ctx, input, "rados", append([]string{"--pool", pool, verb, name + ".clients"}, args...)...)
}

// RecordClients keeps the last record if Ceph knows of no client.
func (p *Pool) RecordClients(ctx context.Context, image string) error {
	watchers, err := p.watchers(ctx, image)
	if err == nil && len(watchers) > 0 {
		_, err = p.onRecord(ctx, image, strings.Join(watchers, "\n")+"\n", "put", "-")
	}
	return err
}

func (p *Pool) forgetClients(ctx context.Context, image string) error {
	_, err := p.onRecord(ctx, image, "", "rm")
	return ignoreMissing(err)
}

// Blocklist leaves the lock to the next client, which breaks it once its holder is blocklisted.
func (p *Pool) Blocklist(ctx context.Context, image string) error {
	watchers, err := p.watchers(ctx, image)
	if err != nil {
		return err
	}
	lockers, err := ask[[]client](ctx, p, "rbd", "lock", "ls", image)
	if err != nil {
		return err
	}
	recorded, err := p.onRecord(ctx, image, "", "get", "-")
	if err := ignoreMissing(err); err != nil {
		return err
	}
	all := slices.Concat(watchers, addresses(lockers), strings.Fields(string(recorded)))
	slices.Sort(all)
	var group errgroup.Group
	for _, address := range slices.Compact(all) {
		group.Go(func() error {
			if !clientAddress.MatchString(address) {
				return fmt.Errorf("%q is not the address of one client of %s", address, image)
			}
			seconds := strconv.Itoa(int(blocklistTime.Seconds()))
			_, err := p.run(ctx, "", "ceph", "osd", "blocklist", "add", address, seconds)
			return err
		})
	}
	return group.Wait()
}
