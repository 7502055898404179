package move

import (
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
)

// The outcomes of a move, as the metrics name them.
const (
	outcomeDone      = "done"
	outcomeFailed    = "failed"
	outcomeCancelled = "cancelled"
)

// initMetrics exports each outcome at 0, since Prometheus sees no increase in a series that begins at 1.
func initMetrics() {
	for _, outcome := range []string{outcomeDone, outcomeFailed, outcomeCancelled} {
		metrics.Moves.WithLabelValues(outcome)
		metrics.LiveMigrations.WithLabelValues(outcome)
		metrics.LiveResizes.WithLabelValues(outcome)
	}
}

func recordMetrics(run *moveRun) {
	figures, outcome := run.State.Figures, outcomeDone
	failure := run.Operation.Failure
	if failure != nil && failure.Cause.Kind == fault.Cancelled {
		outcome = outcomeCancelled
	} else if failure != nil {
		outcome = outcomeFailed
	}
	metrics.Moves.WithLabelValues(outcome).Inc()
	metrics.MoveBytes.WithLabelValues("running").Add(float64(max(figures.BytesSent-figures.BytesSentOff, 0)))
	metrics.MoveBytes.WithLabelValues("off").Add(float64(max(figures.BytesSentOff, 0)))
	if figures.Resize.Live {
		metrics.LiveResizes.WithLabelValues(outcome).Inc()
	} else if run.State.Live {
		metrics.LiveMigrations.WithLabelValues(outcome).Inc()
	}
	if figures.Pause > 0 {
		metrics.PauseSeconds.WithLabelValues().Observe(figures.Pause.Seconds())
	}
	if figures.Off > 0 {
		metrics.OffSeconds.WithLabelValues().Observe(figures.Off.Seconds())
	}
}
