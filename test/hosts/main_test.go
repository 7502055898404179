//go:build hosts

// These tests run the package on real Debian machines, which are guests of QEMU. They need root.
package hosts_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
)

const checkout = "../.."

// suites gives each site's Debian release, and then that of its host2. The mixed site runs only when ONLY names
// it.
var suites = map[string][2]string{
	"debian12": {"bookworm", "bookworm"}, "debian13": {"trixie", "trixie"}, "mixed": {"bookworm", "trixie"},
}

var (
	// machinesDir holds the machines of one Debian release. It is set only in the process that runs that
	// release's tests.
	machinesDir = os.Getenv("FERRY_TEST_SITE")
	// keep, if set, is a directory in which the machines stay up after a run, for the next run to use.
	keep = os.Getenv("KEEP")
)

func TestMain(m *testing.M) {
	if machinesDir == "" {
		if err := runReleases(); err != nil {
			log.Fatal(err)
		}
		return
	}
	code := m.Run()
	if deployed.tried == "" {
		log.Fatal("ONLY matches no release and no case")
	}
	deployed.close()
	os.Exit(code)
}

// runReleases runs the tests once for each Debian release. The releases run in parallel, because one alone
// seldom keeps two processors busy.
func runReleases() error {
	releases, cases := []string{"debian12", "debian13"}, os.Getenv("ONLY")
	if release, rest, _ := strings.Cut(cases, "/"); suites[release][0] != "" {
		releases, cases = []string{release}, rest
	}
	dir, err := os.MkdirTemp("", "ferry-test-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := prepareFiles(filepath.Join(dir, "files")); err != nil {
		return err
	}
	failures := make([]error, len(releases))
	var running sync.WaitGroup
	for i, release := range releases {
		running.Go(func() {
			if err := runRelease(release, cases, dir); err != nil {
				failures[i] = fmt.Errorf("%s: %w", release, err)
			}
		})
	}
	running.Wait()
	return errors.Join(failures...)
}

// prepareFiles builds the package and the guest images, which an operator starts with. It runs before the
// tests are cut off from the network.
func prepareFiles(files string) error {
	if _, err := process.Output(exec.Command(filepath.Join(checkout, "scripts/package"), files, "amd64")); err != nil {
		return err
	}
	for name, workload := range map[string]guest.Workload{"guest.qcow2": guest.Records, "network.qcow2": guest.Network} {
		image, err := guest.Image(context.Background(), workload, os.Stderr)
		if err == nil {
			err = os.Symlink(image, filepath.Join(files, name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// runRelease runs this program again in its own mount and network namespaces, which have no outside network.
func runRelease(release, cases, scratch string) error {
	image, err := machineImage(suites[release][0])
	if err != nil {
		return err
	}
	secondImage, err := machineImage(suites[release][1])
	if err != nil {
		return err
	}
	dir := filepath.Join(scratch, release)
	if keep != "" {
		dir = filepath.Join(keep, release)
	}
	command := []string{"unshare", "--mount", "--net"}
	pid := (&machine{dir: filepath.Join(dir, "ctl1")}).pid()
	if pid != 0 {
		command = []string{"nsenter", "--net", "--target", fmt.Sprint(pid), "unshare", "--mount"}
	} else if _, err := os.Stat(dir); err == nil {
		return fmt.Errorf("the machines in %s no longer run: delete it", dir)
	}
	cmd := exec.Command(command[0], slices.Concat(command[1:], os.Args, []string{"-test.run=" + cases})...)
	cmd.Env = append(os.Environ(), "FERRY_TEST_SITE="+dir, "SSL_CERT_FILE="+filepath.Join(dir, "ca.crt"),
		"FERRY_TEST_IMAGE="+image, "FERRY_TEST_IMAGE_host2="+secondImage,
		"FERRY_TEST_FILES="+filepath.Join(scratch, "files"))
	output, input := io.Pipe()
	cmd.Stdout, cmd.Stderr = input, input
	child, err := process.Start(cmd)
	if err != nil {
		return err
	}
	go func() { input.CloseWithError(child.Wait()) }()
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		fmt.Print(release, " | ", line)
	}
}
