//go:build hosts

package hosts_test

import (
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ferry/ferry/internal/process"
)

// machineImage returns the directory that machine/build has filled, and builds it if the user's cache lacks
// it.
func machineImage(suite string) (string, error) {
	recipe := sha256.New()
	for _, path := range []string{"machine/build", "machine/test-shell.service"} {
		content, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		recipe.Write(content)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	image := filepath.Join(cache, "ferry", fmt.Sprintf("%s-%x", suite, recipe.Sum(nil)[:6]))
	if _, err := os.Stat(image); err == nil {
		return image, nil
	}
	log.Printf("Building a machine from Debian %s's packages (once).", suite)
	work, err := os.MkdirTemp(filepath.Dir(image), "build-")
	if err != nil {
		return "", err
	}
	// apt downloads under an account of its own.
	if err := os.Chmod(work, 0o755); err != nil {
		return "", err
	}
	if _, err := process.Output(exec.Command("machine/build", suite, work)); err != nil {
		// A build that was cut short may have left this machine's /dev mounted in it.
		return "", fmt.Errorf("%w; what was built is left in %s", err, work)
	}
	return image, os.Rename(work, image)
}
