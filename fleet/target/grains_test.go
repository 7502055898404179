package target

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAListGrainMatchesByAnItemAndAnOlderMinionHasAFamily(t *testing.T) {
	older := &Minion{Grains: map[string]string{"os": "Ubuntu", "ipv4": "127.0.0.1,10.0.0.5", "rack": "a,b"}}
	for expression, matches := range map[string]bool{
		"not G@os_family:Debian": false, "G@ipv4:10.0.0.*": true, "G@ipv4:10.0.1.*": false, "G@rack:b": false,
	} {
		parsed, err := Parse(Compound, expression)
		require.NoError(t, err)
		assert.Equal(t, matches, parsed.Matches(older), expression)
	}
}
