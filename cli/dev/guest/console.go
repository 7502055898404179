package guest

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/backoff"
)

// bootTimeout allows for emulation on a busy machine.
const bootTimeout = 3 * time.Minute

var (
	readyLine = regexp.MustCompile(`READY boot=.* writes=\d+\s`)
	sizeLine  = regexp.MustCompile(`SIZE cpus=.* filesystem_mib=\d+\s`)
	wroteLine = regexp.MustCompile(`WROTE (\d+) (\d+)\s`)
)

// Report is what the guest prints about itself when it has booted.
type Report struct {
	Boot, CPUs, MemoryMiB, DiskMiB int
	// Data is "ok" if the guest's file of random data still has the checksum of the first boot, and no record
	// is missing or wrong.
	Data, Checksum string
	// Writes counts the records that the guest found on its disk.
	Writes int
}

// Write is a write that the guest has announced as safely on disk. At is the time since its boot.
type Write struct {
	Number int
	At     time.Duration
}

// Writes lists the writes that a console log announces.
func Writes(console string) (writes []Write) {
	for _, line := range wroteLine.FindAllStringSubmatch(console, -1) {
		number, _ := strconv.Atoi(line[1])
		hundredths, _ := strconv.Atoi(line[2])
		writes = append(writes, Write{number, time.Duration(hundredths) * 10 * time.Millisecond})
	}
	return writes
}

// LastWrite returns the number of the last write in a console log, or 0 if there is none.
func LastWrite(console string) int {
	writes := Writes(console)
	if len(writes) == 0 {
		return 0
	}
	return writes[len(writes)-1].Number
}

// Await polls the console log until the guest has booted and has started its workload.
func Await(ctx context.Context, readConsole func(context.Context) (string, error)) (Report, error) {
	for deadline := time.Now().Add(bootTimeout); ; {
		console, err := readConsole(ctx)
		if err != nil {
			return Report{}, err
		}
		var r Report
		_, err = fmt.Sscanf(readyLine.FindString(console),
			"READY boot=%d cpus=%d memory_mib=%d disk_mib=%d data=%s checksum=%s writes=%d",
			&r.Boot, &r.CPUs, &r.MemoryMiB, &r.DiskMiB, &r.Data, &r.Checksum, &r.Writes)
		if err == nil && (LastWrite(console) >= r.Writes+3 || strings.Contains(console, "IDLE") ||
			strings.Contains(console, "BUSY")) {
			return r, nil
		}
		if time.Now().After(deadline) || strings.Contains(console, "Kernel panic") {
			return r, fmt.Errorf("the guest did not boot; its console says:\n%s", console)
		}
		if err := backoff.Sleep(ctx, 200*time.Millisecond); err != nil {
			return r, err
		}
	}
}

// AwaitWrite polls the console log until the guest has announced two more writes, and returns the last one's
// number. It fails if the log has a gap.
func AwaitWrite(ctx context.Context, readConsole func(context.Context) (string, error)) (int, error) {
	first, console := -1, ""
	for deadline := time.Now().Add(bootTimeout); time.Now().Before(deadline); {
		var err error
		console, err = readConsole(ctx)
		if err != nil {
			return 0, err
		}
		writes := Writes(console)
		for i := 1; i < len(writes); i++ {
			if writes[i].Number != writes[i-1].Number+1 {
				return 0, fmt.Errorf("the console log goes from write %d to write %d", writes[i-1].Number, writes[i].Number)
			}
		}
		if last := LastWrite(console); first < 0 {
			first = last
		} else if last >= first+2 {
			return last, nil
		}
		if err := backoff.Sleep(ctx, 100*time.Millisecond); err != nil {
			return 0, err
		}
	}
	return 0, fmt.Errorf("the guest has stopped writing; its console says:\n%s", console)
}

// Size is what a running guest has in use. FilesystemMiB is 0 unless it has the Agent.
type Size struct{ CPUs, MemoryMiB, DiskMiB, FilesystemMiB int }

// LastSize returns the latest size that a console log announces.
func LastSize(console string) (s Size) {
	if lines := sizeLine.FindAllString(console, -1); len(lines) > 0 {
		_, _ = fmt.Sscanf(lines[len(lines)-1], "SIZE cpus=%d memory_mib=%d disk_mib=%d filesystem_mib=%d",
			&s.CPUs, &s.MemoryMiB, &s.DiskMiB, &s.FilesystemMiB)
	}
	return s
}

// AwaitSize polls the console log until the guest announces a size that matches.
func AwaitSize(
	ctx context.Context, readConsole func(context.Context) (string, error), matches func(Size) bool,
) (Size, error) {
	for deadline := time.Now().Add(bootTimeout); ; {
		console, err := readConsole(ctx)
		size := LastSize(console)
		if err != nil || matches(size) {
			return size, err
		} else if time.Now().After(deadline) {
			return size, fmt.Errorf("the guest stays at %+v; its console ends with:\n%s",
				size, console[max(len(console)-2000, 0):])
		} else if err := backoff.Sleep(ctx, 50*time.Millisecond); err != nil {
			return size, err
		}
	}
}
