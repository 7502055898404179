package fleet_test

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func outputPages(c *cluster) {
	t, ctx := c.T, c.T.Context()
	c.up(1)
	var whole strings.Builder
	for i := range 50000 {
		fmt.Fprintln(&whole, i+1)
	}
	end := whole.String()[whole.Len()-32<<10:]
	id := c.start(c.shell("seq 50000; echo short >&2; until [ -e gate ]; do sleep 0.05; done"))
	showsTheEnd := func(status string) {
		c.until("the overview has the end", func() bool {
			overview, err := c.API.JobOverview(ctx, id)
			require.NoError(t, err)
			tail := overview.Results[0]
			if tail.Status != status || tail.StdoutBytes != whole.Len() || tail.StderrBytes == 0 {
				return false
			}
			assert.Equal(t, []string{end, "short\n"}, []string{string(tail.Stdout), string(tail.Stderr)})
			return true
		})
	}
	showsTheEnd("running")
	c.write("gate", "")
	showsTheEnd("ok")

	var read []byte
	for total := 1; len(read) < total; {
		page, err := c.API.JobOutputPage(ctx, id, c.name(1), false, len(read), 100_000)
		require.NoError(t, err)
		require.NotEmpty(t, page.Data)
		read, total = append(read, page.Data...), page.Total
	}
	assert.Equal(t, whole.String(), string(read))
	_, err := c.API.JobOutputPage(ctx, id, "stranger", false, 0, 1)
	require.ErrorContains(t, err, `was not for "stranger"`)
}
