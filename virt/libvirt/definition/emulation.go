package definition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"
)

// Before version 9, a QEMU that emulates the processor misses some writes to memory during a live migration, and
// the guest arrives corrupted. Its fast way of reading the dirty bitmap does not reset the emulated TLB. It
// takes a slower, correct way if the memory's size is no multiple of 256 KiB, which libvirt cannot ask for.
const (
	firstSoundQEMU = 9_000_000
	oddMemoryID    = "ferry.ram"
	oddMemoryKiB   = 8
	// oddMemoryArgs is how many arguments AddOddMemory adds.
	oddMemoryArgs = 6
)

// MissesWrites reports whether a domain that runs under this version of QEMU must be paused while its memory
// is sent.
func MissesWrites(domain *libvirtxml.Domain, qemuVersion uint64) bool {
	return domain.Type == "qemu" && qemuVersion < firstSoundQEMU && oddMemoryAt(domain) < 0
}

// AddOddMemory gives a domain 8 KiB more memory if that keeps its QEMU from missing writes.
func AddOddMemory(domain *libvirtxml.Domain, qemuVersion uint64) {
	hasOwnLayout := domain.MemoryBacking != nil || domain.CPU != nil && domain.CPU.Numa != nil
	if hasOwnLayout || !MissesWrites(domain, qemuVersion) {
		return
	}
	size := domain.Memory.Value + oddMemoryKiB
	domain.QEMUCommandline = cmp.Or(domain.QEMUCommandline, &libvirtxml.DomainQEMUCommandline{})
	for arg := range strings.FieldsSeq(fmt.Sprintf(
		"-machine memory-backend=%s -object memory-backend-ram,id=%[1]s,size=%dk -m size=%[2]dk", oddMemoryID, size)) {
		domain.QEMUCommandline.Args = append(domain.QEMUCommandline.Args, libvirtxml.DomainQEMUCommandlineArg{Value: arg})
	}
}

// oddMemoryAt returns the index of AddOddMemory's first argument, or a negative number.
func oddMemoryAt(domain *libvirtxml.Domain) int {
	args := cmp.Or(domain.QEMUCommandline, &libvirtxml.DomainQEMUCommandline{}).Args
	return slices.Index(args, libvirtxml.DomainQEMUCommandlineArg{Value: "memory-backend=" + oddMemoryID}) - 1
}

func removeOddMemory(domain *libvirtxml.Domain) {
	at, line := oddMemoryAt(domain), domain.QEMUCommandline
	if at < 0 {
		return
	}
	line.Args = slices.Delete(line.Args, at, min(at+oddMemoryArgs, len(line.Args)))
	if len(line.Args)+len(line.Envs) == 0 {
		domain.QEMUCommandline = nil
	}
}
