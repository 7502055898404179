package dashboard

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/client"
)

func TestALoginLeadsOnlyToThisSite(t *testing.T) {
	for _, next := range []string{
		"", "https://elsewhere.invalid", "//elsewhere.invalid", `/\elsewhere.invalid`, "/\t/elsewhere.invalid",
	} {
		assert.Equal(t, "/", localPath(next), next)
	}
	assert.Equal(t, "/servers?q=a%2Fb", localPath("/servers?q=a%2Fb"))
}

func TestTheTimelineMarksWhenTheGuestWasOff(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	op := client.Operation{Action: "resize", StartedAt: at(0), FinishedAt: new(at(10)), Steps: []client.Step{
		{Name: "precopy", StartedAt: at(0), FinishedAt: new(at(4)), BytesDone: 80 << 20, BytesTotal: 80 << 20},
		{Name: "resize_instance", StartedAt: at(4), FinishedAt: new(at(8))},
		{Name: "finish_resize", StartedAt: at(8), FinishedAt: new(at(9))},
		{Name: "after_script", StartedAt: at(9), FinishedAt: new(at(10))},
	}}
	line := newTimeline(client.Move{WasRunning: true, OffSeconds: 2}, op, at(99))
	assert.Equal(t, "80 MiB at 20 MiB/s", line.Rows[0].Bytes)
	assert.Equal(t, &span{"40.00%", "50.00%", 5}, line.Down)
	assert.Equal(t, &span{"70.00%", "20.00%", 2}, line.Off)
	assert.Nil(t, newTimeline(client.Move{}, op, at(99)).Down, "a server that was stopped")
}
