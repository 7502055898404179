package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/process"
)

// modules lists the kernel modules in load order. A module that is built into the kernel has no file, and is
// skipped.
var modules = strings.Fields(
	"virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk evdev button " +
		"failover net_failover virtio_net virtio_mem virtio_console",
)

var kernelPackage = regexp.MustCompile(`Depends: (linux-image-\S+)`)

// unpackPackages downloads rather than installs, so the machine gets no second kernel or boot loader.
func (b *builder) unpackPackages() error {
	dependencies, err := b.run("apt-cache", "depends", "linux-image-cloud-amd64")
	kernel := kernelPackage.FindStringSubmatch(dependencies)
	if kernel == nil {
		return errors.Join(
			errors.New("apt knows no linux-image-cloud-amd64: this needs Debian on amd64, after `apt-get update`"),
			err,
		)
	}
	packages := []string{kernel[1], "syslinux", "syslinux-common", "mtools", "busybox-static"}
	if b.workload == Agent {
		packages = append(packages, "qemu-guest-agent", "fdisk", "libfdisk1", "libreadline8")
	}
	_, err = b.run("apt-get", append([]string{"download", "-q"}, packages...)...)
	if err != nil {
		return fmt.Errorf("%w (is `apt-get update` overdue?)", err)
	}
	entries, err := os.ReadDir(b.dir)
	for _, entry := range entries {
		if err == nil && strings.HasSuffix(entry.Name(), ".deb") {
			_, err = b.run("dpkg-deb", "-x", entry.Name(), "root")
		}
	}
	return err
}

// find returns the unpacked file whose name matches pattern.
func (b *builder) find(pattern string) (found string, err error) {
	err = filepath.WalkDir(b.path("root"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		matches, _ := filepath.Match(pattern, entry.Name())
		if matches && entry.Type().IsRegular() {
			found = path
			return fs.SkipAll
		}
		return nil
	})
	if err == nil && found == "" {
		err = fmt.Errorf("the packages hold no %s: %w", pattern, fs.ErrNotExist)
	}
	return found, err
}

func (b *builder) makeInitrd() error {
	busybox, err := b.find("busybox")
	if err != nil {
		return err
	}
	names := strings.Fields("bin dev proc sys data modules etc etc/acpi etc/acpi/PWRF")
	for _, dir := range names {
		err = errors.Join(err, os.MkdirAll(b.path("initrd.d", dir), 0o755))
	}
	err = errors.Join(err, b.include(busybox, "bin/busybox"), os.WriteFile(b.path("initrd.d/init"), initScript, 0o755))
	names = append(names, "bin/busybox", "init")
	for i, module := range modules {
		if path, findErr := b.find(module + ".ko*"); findErr == nil {
			name := fmt.Sprintf("modules/%02d-%s", i, filepath.Base(path))
			names, err = append(names, name), errors.Join(err, b.include(path, name))
		}
	}
	if err == nil && b.workload == Agent {
		var more []string
		more, err = b.includeAgent()
		names = append(names, more...)
	}
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(b.ctx, busybox, "cpio", "-o", "-H", "newc", "-R", "0:0", "-F", b.path("initrd"))
	cmd.Dir, cmd.Stdin = b.path("initrd.d"), strings.NewReader(strings.Join(names, "\n")+"\n")
	_, err = process.Output(cmd)
	return err
}

// include copies a file into the initrd's tree. cpio would store a hard link without its content.
func (b *builder) include(path, name string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(b.path("initrd.d", name), content, 0o755)
}

var libraryPath = regexp.MustCompile(`(?m)(/\S+) \(0x`)

// includeAgent adds the guest agent, the programs that grow a filesystem, and their libraries. It takes from this
// machine what it has not unpacked, and returns the names that it has added.
func (b *builder) includeAgent() (names []string, err error) {
	names = []string{"lib", "lib64"}
	err = errors.Join(os.Mkdir(b.path("initrd.d/lib"), 0o755), os.Symlink("lib", b.path("initrd.d/lib64")))
	for _, name := range []string{"qemu-ga", "sfdisk", "partx", "resize2fs"} {
		program, _ := process.Find(name)
		for _, dir := range []string{"root/sbin", "root/usr/sbin"} {
			if unpacked, err := exec.LookPath(b.path(dir, name)); err == nil {
				program = unpacked
			}
		}
		const libraries = "LD_LIBRARY_PATH=root/lib/x86_64-linux-gnu:root/usr/lib/x86_64-linux-gnu"
		needs, lddErr := b.run("env", libraries, "ldd", program)
		if lddErr != nil || strings.Contains(needs, "not found") {
			return nil, errors.Join(fmt.Errorf("%s or one of its libraries is missing: %s", name, needs), lddErr)
		}
		names, err = append(names, "bin/"+name), errors.Join(err, b.include(program, "bin/"+name))
		for _, match := range libraryPath.FindAllStringSubmatch(strings.ReplaceAll(needs, " root/", " "+b.path("root")+"/"),
			-1) {
			library := "lib/" + filepath.Base(match[1])
			if !slices.Contains(names, library) {
				names, err = append(names, library), errors.Join(err, b.include(match[1], library))
			}
		}
	}
	return names, err
}
