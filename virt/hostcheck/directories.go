package hostcheck

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

const runAsRoot = "run this as root, as the agent is"

var staticOwnership = regexp.MustCompile(`(?m)^\s*dynamic_ownership\s*=\s*0\b`)

func (h host) qemuAccount() (found []virt.Finding) {
	switch {
	case h.daemon == nil:
		return needsLibvirt()
	case h.daemon.QEMU == nil:
		return ok("QEMU runs under the account of this session's libvirt")
	case h.daemon.QEMU.UID == 0:
		return note("remove user and group from libvirt's qemu.conf, and restart libvirt",
			"QEMU runs as root, so a guest that breaks out of it has the host")
	case os.Geteuid() != 0:
		return note(runAsRoot, "only root can try whether QEMU's account reaches the disks")
	}
	name, account := credentialOf(*h.daemon.QEMU)
	if h.system && staticOwnership.MatchString(h.read("/etc/libvirt/qemu.conf")) {
		found = problem("remove dynamic_ownership from /etc/libvirt/qemu.conf, and restart libvirt",
			"dynamic_ownership is off, so libvirt does not hand a guest's disks to %s", name)
	}
	for _, dir := range h.directories() {
		denied, err := findInaccessible(account, dir)
		if err != nil {
			return append(found,
				note("allow this process CAP_SETUID and CAP_SETGID", "cannot try the directories as %s: %v", name, err)...)
		} else if denied != "" {
			found = append(found,
				fatal("run `chmod o+x "+denied+"`", "QEMU runs as %s, which may not enter %s", name, denied)...)
		}
	}
	return orOK(slices.Compact(found), "QEMU runs as %s, which reaches the disks", name)
}

// credentialOf includes the account's supplementary groups, as libvirt does.
func credentialOf(account hostinfo.Account) (name string, credential *syscall.Credential) {
	credential = &syscall.Credential{Uid: account.UID, Gid: account.GID}
	known, err := user.LookupId(fmt.Sprint(account.UID))
	if err != nil {
		return fmt.Sprint("uid ", account.UID), credential
	}
	groups, _ := known.GroupIds()
	for _, group := range groups {
		if id, err := strconv.ParseUint(group, 10, 32); err == nil {
			credential.Groups = append(credential.Groups, uint32(id))
		}
	}
	return known.Username, credential
}

// findInaccessible returns the highest directory on the way to dir that an account may not enter, or "". It
// runs the test as that account, so that ACLs and a file server's own rules count.
func findInaccessible(account *syscall.Credential, dir string) (denied string, err error) {
	for ; denied != "/"; denied, dir = dir, filepath.Dir(dir) {
		cmd := exec.Command("/bin/sh", "-c", `test -x "$0"`, dir)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: account}
		_, err := process.Output(cmd)
		exit, ran := errors.AsType[*exec.ExitError](err)
		if !ran || exit.ExitCode() != 1 {
			return denied, err
		}
	}
	return denied, nil
}

func (h host) ownership() (found []virt.Finding) {
	var owner *hostinfo.Account
	switch {
	case os.Geteuid() != 0 && h.system:
		return note(runAsRoot, "only root can try whether the directories squash root")
	case os.Geteuid() == 0 && h.daemon != nil && h.daemon.QEMU != nil && h.daemon.QEMU.UID != 0:
		owner = h.daemon.QEMU
	case os.Geteuid() == 0 && h.daemon == nil && h.system:
		// Any account but root will reveal root_squash.
		owner = &hostinfo.Account{UID: 1, GID: 1}
	}
	dirs := h.directories()
	for _, dir := range dirs {
		found = append(found, probeFindings(dir, probeFile(dir, owner))...)
	}
	if owner == nil {
		return orOK(found, "files can be made in %s", strings.Join(dirs, " and "))
	}
	return orOK(found, "root can make files in %s, and hand them to QEMU", strings.Join(dirs, " and "))
}

// probeFile does to an empty file what happens to a disk: the agent makes it, libvirt gives it to
// QEMU's account, and the agent opens it again.
func probeFile(dir string, owner *hostinfo.Account) error {
	file, err := os.CreateTemp(dir, virt.ProbePrefix)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err := file.Close(); err != nil || owner == nil {
		return err
	}
	return cmp.Or(os.Lchown(file.Name(), int(owner.UID), -1), os.Truncate(file.Name(), 0))
}

func probeFindings(dir string, err error) []virt.Finding {
	// The file's name is left out, so that the finding stays the same from one check to the next.
	failed, is := errors.AsType[*fs.PathError](err)
	if !is {
		return nil
	}
	const unsquash = "export it with no_root_squash, and run `exportfs -ra` on its server"
	switch {
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() == 0 && failed.Op == "open":
		return fatal("if it is on NFS, "+unsquash, "root may not make a file in %s, as under NFS's root_squash: %v",
			dir, failed.Err)
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() == 0:
		return fatal("if it is on NFS, "+unsquash,
			"root may not hand a file in %s to QEMU's account, as under NFS's root_squash: %v", dir, failed.Err)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS), errors.Is(err, unix.ENOTDIR):
		return fatal(
			"make it a directory that the agent can write to, or correct compute.state_path and compute.instances_path",
			"no file can be made in %s: %v", dir, failed.Err,
		)
	}
	return problem("look at that filesystem, and at the kernel's log", "a trial file in %s failed: %s: %v",
		dir, failed.Op, failed.Err)
}

// A filesystem is nearly full if it has less than lowBytes free, and also less than 1/lowDivisor of its size.
// Less than tightBytes earns a note.
const (
	lowBytes   = 1 << 30
	lowDivisor = 20
	tightBytes = 10 << 30
)

func (h host) space() (found []virt.Finding) {
	const remedy = "free some space, enlarge the filesystem, or move servers away"
	var seen []unix.Fsid
	for _, dir := range slices.Backward(h.directories()) {
		var stat unix.Statfs_t
		if err := h.statfs(dir, &stat); err != nil {
			found = append(found, problem("mount it again", "%s cannot be measured: %v", dir, err)...)
			continue
		}
		if slices.Contains(seen, stat.Fsid) {
			continue
		}
		seen = append(seen, stat.Fsid)
		free, total := stat.Bavail*uint64(stat.Bsize), stat.Blocks*uint64(stat.Bsize)
		has := fmt.Sprintf("%s has %s free of %s", dir, humanize.IBytes(free), humanize.IBytes(total))
		switch {
		case free < lowBytes && free < total/lowDivisor:
			found = append(found, problem(remedy, "%s, and a full disk pauses its guests", has)...)
		case free < tightBytes:
			found = append(found, note(remedy, "%s, which a move or a merge may need", has)...)
		default:
			found = append(found, ok("%s", has)...)
		}
	}
	return found
}
