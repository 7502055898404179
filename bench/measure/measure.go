// Package measure has what the benchmarks of real guests share. Not for import by other programs.
package measure

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
)

// NoiseMiB is far more than any compressor's window.
const NoiseMiB = 64

// Seconds times a call.
func Seconds(fn func()) float64 {
	began := time.Now()
	fn()
	return time.Since(began).Seconds()
}

// Median returns the middle value, or the higher of the two.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// AtMost logs a figure, and fails the benchmark if it misses its target.
func AtMost(t *testing.T, what string, value, most float64) {
	t.Helper()
	t.Logf("%s: %.3f, at most %.2f", what, value, most)
	assert.LessOrEqual(t, value, most, what)
}

// Noise returns a file of NoiseMiB that does not compress.
func Noise(t *testing.T) string {
	path, data := filepath.Join(t.TempDir(), "noise"), make([]byte, NoiseMiB<<20)
	_, _ = rand.Read(data)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// Fill writes noise into a part of a qcow2 file that no guest is using.
func Fill(t *testing.T, path, noise string, startMiB, sizeMiB int) {
	args := []string{"-f", "qcow2"}
	for at := 0; at < sizeMiB; at += NoiseMiB {
		args = append(args, "-c", fmt.Sprintf("write -q -s %s %dM %dM", noise, startMiB+at, min(NoiseMiB, sizeMiB-at)))
	}
	output, err := process.Run(t.Context(), "qemu-io", append(args, "-c", "flush", path)...)
	require.NoError(t, err, output)
}
