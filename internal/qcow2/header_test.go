package qcow2

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

// create returns the first cluster of an image that qemu-img made.
func create(t testing.TB, options ...string) []byte {
	path := filepath.Join(t.TempDir(), "image")
	_, err := process.Run(t.Context(), "qemu-img",
		slices.Concat([]string{"create", "-f", "qcow2"}, options, []string{path, "3M"})...)
	require.NoError(t, err)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content[:64<<10]
}

func TestHeadersAgreeWithQEMU(t *testing.T) {
	services.Need(t, "qemu-img")
	for _, compat := range []string{"compat=0.10", "compat=1.1", "compression_type=zstd,extended_l2=on"} {
		image := bytes.NewReader(create(t, "-o", compat, "-u", "-b", "/srv/base.img", "-F", "raw"))
		header, err := Read(image)
		require.NoError(t, err)
		assert.Equal(t, Header{Size: 3 << 20, Backing: "/srv/base.img", BackingFormat: "raw"}, header)
		_, err = ReadStandalone(image)
		require.ErrorContains(t, err, "outside backing file")
	}
}

func TestUnsafeHeadersAreRefused(t *testing.T) {
	services.Need(t, "qemu-img")
	const lowFeatureByte, lowEncryptionByte = 79, 35
	plain, withDataFile := create(t), create(t, "-o", "data_file="+filepath.Join(t.TempDir(), "data"))
	patched := func(image []byte, at int, value byte) []byte {
		image = slices.Clone(image)
		image[at] = value
		return image
	}
	for _, test := range []struct {
		image []byte
		cause string
	}{
		{withDataFile, "outside data file"},
		{patched(withDataFile, lowFeatureByte, 0), "outside data file"},
		{patched(plain, lowFeatureByte, featureDataFile), "outside data file"},
		{patched(plain, lowFeatureByte, featureCorrupt), "corrupt"},
		{patched(plain, lowFeatureByte, 0x80), "unknown qcow2 features"},
		{patched(plain, lowEncryptionByte, 2), "encrypted"},
		{plain[:50], "cut short"},
		{nil, "does not start with"},
	} {
		_, err := Read(bytes.NewReader(test.image))
		assert.ErrorContains(t, err, test.cause)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(create(f, "-u", "-b", "base", "-F", "raw")[:1024])
	f.Fuzz(func(t *testing.T, image []byte) {
		if header, err := Read(bytes.NewReader(image)); err == nil {
			assert.GreaterOrEqual(t, header.Size, int64(0))
			assert.LessOrEqual(t, len(header.Backing), maxBackingName)
		}
	})
}
