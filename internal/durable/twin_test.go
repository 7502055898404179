package durable

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestATornWriteLeavesTheLastValueThatWasFlushed(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		twin := &DoubleBufferedFile{Path: filepath.Join(dir, rand.Text())}
		read := func() string {
			twin = &DoubleBufferedFile{Path: twin.Path}
			value, err := twin.Read()
			require.NoError(r, err)
			return string(value)
		}
		flushed, latest := "0", "0"
		require.NoError(r, twin.Write([]byte(latest), true))
		for n := range rapid.IntRange(1, 8).Draw(r, "writes") {
			before, err := os.ReadFile(twin.Path)
			require.NoError(r, err)
			latest = strconv.Quote(strings.Repeat(fmt.Sprint(n), rapid.IntRange(200, 5000).Draw(r, "length")))
			flush := rapid.Bool().Draw(r, "flush")
			require.NoError(r, twin.Write([]byte(latest), flush))
			after, err := os.ReadFile(twin.Path)
			require.NoError(r, err)
			event := rapid.SampledFrom([]string{"goes on", "restarts", "torn"}).Draw(r, "fate")
			switch {
			case event == "torn" && len(before) == len(after):
				after[bytes.Index(after, []byte(latest))+100] = 'x'
				require.NoError(r, os.WriteFile(twin.Path, after, 0o600))
				require.Equal(r, flushed, read())
			case event == "restarts":
				require.Equal(r, latest, read())
				flushed = latest
			case flush || len(before) != len(after):
				flushed = latest
			}
		}
	})
}

func TestAFileWithNoGoodSlotIsRefused(t *testing.T) {
	for _, content := range []string{"", "{}", strings.Repeat("\x00", 2*slotUnit)} {
		twin := &DoubleBufferedFile{Path: filepath.Join(t.TempDir(), "twin")}
		require.NoError(t, os.WriteFile(twin.Path, []byte(content), 0o600))
		_, err := twin.Read()
		require.ErrorContains(t, err, "is damaged")
	}
}
