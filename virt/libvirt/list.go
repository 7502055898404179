package libvirt

import (
	"context"
	"encoding/xml"
	"errors"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

// listedGuest is a guest as it was last read. domainID is the number that libvirt assigns at each start.
type listedGuest struct {
	virt.Guest
	domainID int32
}

func bareGuest(domain lv.Domain) virt.Guest {
	return virt.Guest{ID: uuid.UUID(domain.UUID).String(), Running: domain.ID >= 0}
}

func (h *hypervisor) List(ctx context.Context) ([]virt.Guest, error) { return h.list(ctx, true) }

// list reads a domain's XML only where it has to, and never while the domain has a job: from
// libvirt 11 that call waits for the job, and one slow guest would make its host look down.
func (h *hypervisor) list(ctx context.Context, withFiles bool) (guests []virt.Guest, err error) {
	h.mu.Lock()
	last := h.listed
	h.mu.Unlock()
	listed := map[lv.UUID]listedGuest{}
	err = h.Call(ctx, func(conn *lv.Libvirt) error {
		domains, _, err := conn.ConnectListAllDomains(1, 0)
		if err != nil {
			return err
		}
		for _, domain := range domains {
			guest := bareGuest(domain)
			guest.Copy, err = markedCopy(conn, domain)
			if guest.Copy == "" {
				guest.Uses = last[domain.UUID].Uses
			}
			if err == nil && (withFiles || guest.Copy == "") && !isBusy(conn, domain) {
				guest, err = readGuest(conn, domain)
			}
			if lv.IsNotFound(err) {
				continue
			} else if err != nil {
				return err
			}
			guests, listed[domain.UUID] = append(guests, guest), listedGuest{guest, domain.ID}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.listed = listed
	return guests, nil
}

// markedCopy is like definition.CopyOf, but reads only the domain's metadata and not its XML.
func markedCopy(conn *lv.Libvirt, domain lv.Domain) (string, error) {
	text, err := conn.DomainGetMetadata(domain, int32(lv.DomainMetadataElement),
		lv.OptString{definition.OwnershipURI}, lv.DomainAffectCurrent)
	answer, ok := errors.AsType[lv.Error](err)
	if ok && lv.ErrorNumber(answer.Code) == lv.ErrNoDomainMetadata {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var mark struct {
		Copy string `xml:"copy,attr"`
	}
	err = xml.Unmarshal([]byte(text), &mark)
	return mark.Copy, err
}

// isBusy reports whether a domain has a job. libvirt refuses the call for a stopped domain, which is not
// busy.
func isBusy(conn *lv.Libvirt, domain lv.Domain) bool {
	state, _, _, err := conn.DomainGetControlInfo(domain, 0)
	if err != nil || lv.DomainControlState(state) != lv.DomainControlOk {
		return err == nil
	}
	// The job of a migration does not show in that state.
	power, reason, _ := conn.DomainGetState(domain, 0)
	return lv.DomainState(power) == lv.DomainPaused && (lv.DomainPausedReason(reason) == lv.DomainPausedMigration ||
		lv.DomainPausedReason(reason) == lv.DomainPausedStartingUp)
}

func readGuest(conn *lv.Libvirt, domain lv.Domain) (virt.Guest, error) {
	parsed, err := readDomain(conn, domain)
	if err != nil {
		return virt.Guest{}, err
	}
	guest := guestOf(parsed)
	if guest.Copy != "" {
		if guest.Running {
			definition.RemoveHeadroom(parsed)
			guest.Size.VCPUs, guest.Size.RAMMiB = definition.SizeOfDomain(parsed)
		}
		return guest, nil
	}
	if parsed.VCPU != nil && parsed.Memory != nil { // libvirt always reports memory in KiB
		guest.Uses.VCPUs, guest.Uses.RAMMiB = int64(parsed.VCPU.Value), int64(parsed.Memory.Value>>10)
	}
	for _, file := range guest.Files {
		if _, capacity, _, err := conn.DomainGetBlockInfo(domain, file, 0); err == nil {
			guest.Uses.DiskGiB += cloud.WholeGiB(int64(capacity))
		}
	}
	return guest, nil
}

// heartbeatTimeout is how long a heartbeat waits for one of libvirtd's ordinary workers. A burst of calls can
// find libvirtd with only five, and it starts no more while calls are queued, so one hung guest may hold them
// all.
const heartbeatTimeout = 2 * time.Second

// freshOrCached returns the result of fresh, or that of cached if fresh takes longer than heartbeatTimeout.
// fresh then keeps running, and a later caller waits for that run rather than start another.
func freshOrCached[T any](
	ctx context.Context, h *hypervisor, name string, fresh, cached func(context.Context) (T, error),
) (T, error) {
	result := h.refreshing.DoChan(name, func() (any, error) { return fresh(context.WithoutCancel(ctx)) })
	select {
	case r := <-result:
		value, _ := r.Val.(T)
		return value, r.Err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	case <-time.After(heartbeatTimeout):
		return cached(ctx)
	}
}

func (h *hypervisor) Overview(ctx context.Context) ([]virt.Guest, error) {
	return freshOrCached(ctx, h, "overview",
		func(ctx context.Context) ([]virt.Guest, error) { return h.list(ctx, false) }, h.lastOverview)
}

// lastOverview makes one request, which libvirtd's priority workers serve. A guest that has been
// started or stopped since it was read may run another copy, so its copy is left out.
func (h *hypervisor) lastOverview(ctx context.Context) (guests []virt.Guest, err error) {
	h.mu.Lock()
	listed := h.listed
	h.mu.Unlock()
	if listed == nil {
		return h.list(ctx, false)
	}
	err = h.Call(ctx, func(conn *lv.Libvirt) error {
		domains, _, err := conn.ConnectListAllDomains(1, 0)
		for _, domain := range domains {
			guest, last := bareGuest(domain), listed[domain.UUID]
			guest.Uses = last.Uses
			if last.domainID == domain.ID {
				guest.Copy = last.Copy
			}
			guests = append(guests, guest)
		}
		return err
	})
	return guests, err
}
