package migration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
)

// Direction says whether a domain is migrating, and which way.
type Direction int

// The directions.
const (
	None Direction = iota
	Outgoing
	Incoming
)

// Job reports whether a domain has a long-running job, and whether that is a migration. It never waits for
// the job.
func Job(conn *lv.Libvirt, domain lv.Domain) (busy bool, _ Direction) {
	kind, params, err := conn.DomainGetJobStats(domain, 0)
	answer, _ := errors.AsType[lv.Error](err)
	switch {
	case lv.ErrorNumber(answer.Code) == lv.ErrOperationUnsupported: // Only the source has statistics.
		return true, Incoming
	case err != nil || kind == int32(lv.DomainJobNone): // libvirt refuses the call for a stopped domain.
		return false, None
	case numbers(params)[lv.DomainJobOperationStr] == int64(lv.DomainJobOperationStrMigrationOut):
		return true, Outgoing
	case numbers(params)[lv.DomainJobOperationStr] == int64(lv.DomainJobOperationStrBackup):
		return false, None // An export lasts for hours, and hinders nothing.
	}
	return true, None
}

func numbers(params []lv.TypedParam) map[string]int64 {
	byName := map[string]int64{}
	for _, param := range params {
		switch value := param.Value.I.(type) {
		case int32:
			byName[param.Field] = int64(value)
		case uint32:
			byName[param.Field] = int64(value)
		case int64:
			byName[param.Field] = value
		case uint64:
			byName[param.Field] = int64(value)
		}
	}
	return byName
}

// MigrationProgress reads the statistics of the domain's job.
func (m *Migrator) MigrationProgress(ctx context.Context, id string) (progress virt.MigrationProgress, err error) {
	err = m.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		_, params, err := conn.DomainGetJobStats(domain, 0)
		n := numbers(params)
		progress = virt.MigrationProgress{
			Memory: virt.MigrationBytes{
				Total:     n[lv.DomainJobMemoryTotal],
				Processed: n[lv.DomainJobMemoryProcessed],
				Remaining: n[lv.DomainJobMemoryRemaining],
			},
			Disk: virt.MigrationBytes{
				Total:     n[lv.DomainJobDiskTotal],
				Processed: n[lv.DomainJobDiskProcessed],
				Remaining: n[lv.DomainJobDiskRemaining],
			},
			Pass: n[lv.DomainJobMemoryIteration], ThrottlePercent: int(n[lv.DomainJobAutoConvergeThrottle]),
		}
		return err
	})
	return progress, err
}

// MeasureGuest has QEMU hash a sample of the guest's pages twice, a second apart. That does not slow the
// guest down.
func (m *Migrator) MeasureGuest(ctx context.Context, id string) (load virt.GuestLoad, err error) {
	const wanted = lv.DomainStatsBalloon | lv.DomainStatsBlock | lv.DomainStatsDirtyrate
	var stats map[string]int64
	read := func(conn *lv.Libvirt, domain lv.Domain) error {
		records, err := conn.ConnectGetAllDomainStats([]lv.Domain{domain}, uint32(wanted), 0)
		for _, record := range records {
			stats = numbers(record.Params)
		}
		return err
	}
	_, mustPause, err := m.readRunning(ctx, id)
	if err != nil {
		return load, err
	}
	err = m.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		err := conn.DomainStartDirtyRateCalc(domain, 1, 0)
		readErr := read(conn, domain)
		// A measurement that somebody else has just started serves as well.
		if readErr != nil || stats["dirtyrate.calc_status"] == int64(lv.DomainDirtyrateMeasuring) {
			return readErr
		}
		return err
	})
	began, writtenBefore := time.Now(), bytesWritten(stats)
	for pause := time.Second; err == nil; pause = jobPoll {
		if err := backoff.Sleep(ctx, pause); err != nil {
			return load, err
		}
		err = m.client.OnDomain(ctx, id, read)
		if stats["dirtyrate.calc_status"] != int64(lv.DomainDirtyrateMeasuring) {
			break
		}
	}
	return virt.GuestLoad{
		MustPause:  mustPause,
		UsedMemory: min(stats["balloon.rss"], stats["balloon.maximum"]) << 10,
		DirtyRate:  float64(stats["dirtyrate.megabytes_per_second"] * cloud.MiB),
		WriteRate:  float64(max(bytesWritten(stats)-writtenBefore, 0)) / time.Since(began).Seconds(),
	}, err
}

func bytesWritten(stats map[string]int64) (total int64) {
	for name, value := range stats {
		if strings.HasSuffix(name, ".wr.bytes") {
			total += value
		}
	}
	return total
}

// ask sends QEMU a command for which libvirt has no call.
func (m *Migrator) ask(ctx context.Context, id, command string) (answer string, err error) {
	err = m.client.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		answer, err = conn.QEMUDomainMonitorCommand(domain, command, 0)
		return err
	})
	return answer, err
}

// monitor is ask for a command that returns nothing.
func (m *Migrator) monitor(ctx context.Context, id, command string) error {
	answer, err := m.ask(ctx, id, command)
	if err != nil {
		return err
	}
	var reply struct{ Error *struct{ Desc string } }
	if err := json.Unmarshal([]byte(answer), &reply); err != nil || reply.Error == nil {
		return err
	}
	return fmt.Errorf("QEMU refused %s: %s", command, reply.Error.Desc)
}
