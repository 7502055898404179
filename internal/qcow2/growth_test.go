package qcow2

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

func TestGrowthIsRefusedExactlyWhereQEMURefusesIt(t *testing.T) {
	services.Need(t, "qemu-img")
	const gib = 1 << 30
	for name, test := range map[string]struct {
		options, then string
		size          int64
		cause         string
	}{
		"plain":                        {"compat=1.1", "", 200 * gib, ""},
		"with a snapshot":              {"compat=1.1", `qemu-img snapshot -c old "$0"`, gib, ""},
		"version 2":                    {"compat=0.10", "", gib, ""},
		"version 2 with a snapshot":    {"compat=0.10", `qemu-img snapshot -c old "$0"`, gib, "qemu-img amend"},
		"small clusters, at the limit": {"cluster_size=512", "", 128 * gib, ""},
		"small clusters, past it":      {"cluster_size=512", "", 129 * gib, "at most 128 GiB"},
		"with a bitmap":                {"compat=1.1", `qemu-img bitmap --add "$0" nightly`, gib, ""},
		"with a bitmap that a crash left": {"compat=1.1",
			`qemu-img bitmap --add "$0" nightly; ! qemu-io -c 'write 0 512' -c 'sigraise 9' "$0"`,
			gib, `its bitmap "nightly"`},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "image")
			_, err := process.Run(t.Context(), "sh", "-ec",
				`qemu-img create -f qcow2 -o "$1" "$0" 3M; `+test.then, path, test.options)
			require.NoError(t, err)
			refusal := CheckGrowth(path, test.size)
			_, err = process.Run(t.Context(), "qemu-img", "resize", path, fmt.Sprint(test.size))
			if test.cause == "" {
				assert.NoError(t, refusal)
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, refusal, test.cause)
				assert.Error(t, err)
			}
		})
	}
}
