package selfsigned

import (
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAllWhoAskAtOnceGetTheKeyThatIsKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key.pem")
	fingerprint := func() string {
		certificate, err := Load(path)
		if !assert.NoError(t, err) {
			return ""
		}
		return Fingerprint(certificate.Leaf)
	}
	got := make([]string, 8)
	var asking sync.WaitGroup
	for i := range got {
		asking.Go(func() { got[i] = fingerprint() })
	}
	asking.Wait()
	assert.Equal(t, slices.Repeat([]string{fingerprint()}, len(got)), got)
}
