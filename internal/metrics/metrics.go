// Package metrics defines Ferry's Prometheus metrics. Operators' alerts depend on their names, so a released
// name never changes.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ferry/ferry/internal/build"
	"github.com/ferry/ferry/internal/fault"
)

// Registry holds all of Ferry's metrics.
var Registry = prometheus.NewRegistry()

var (
	factory = promauto.With(Registry)
	// longBuckets range from a simulated step to the copy of a large disk.
	longBuckets  = prometheus.ExponentialBuckets(0.005, 4, 11)
	shortBuckets = prometheus.ExponentialBuckets(0.0005, 3, 10)
)

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return factory.NewCounterVec(prometheus.CounterOpts{Namespace: "ferry", Name: name, Help: help}, labels)
}

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return factory.NewGaugeVec(prometheus.GaugeOpts{Namespace: "ferry", Name: name, Help: help}, labels)
}

func histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	return factory.NewHistogramVec(prometheus.HistogramOpts{Namespace: "ferry", Name: name, Help: help, Buckets: buckets},
		labels)
}

// Each process counts these metrics itself. A series appears once its role has used it.
var (
	Moves       = counter("moves_total", "Moves that have ended, by outcome: done, failed or cancelled.", "outcome")
	Operations  = counter("operations_total", "Operations that have ended.", "kind", "state")
	StepSeconds = histogram("step_seconds", "The time of each attempt at a step.", longBuckets, "kind", "step")
	OffSeconds  = histogram("move_off_seconds", "From a guest's stop on the source to its start on the destination.",
		[]float64{0.25, 0.5, 1, 2, 5, 10, 30, 60, 300})
	LiveMigrations = counter("live_migrations_total", "The live migrations among those moves, by outcome.", "outcome")
	LiveResizes    = counter("live_resizes_total", "The live resizes among those moves, by outcome.", "outcome")
	PauseSeconds   = histogram("move_pause_seconds", "How long a live migration paused its guest.",
		[]float64{0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 10})
	MoveBytes = counter("move_bytes_total",
		"Bytes sent between hosts, by whether the guest was running or off.", "guest")
	Backups            = counter("backups_total", "Backups that have ended, by outcome: done or failed.", "outcome")
	BackupBytes        = counter("backup_bytes_total", "Bytes that backups have read from disks, and stored.", "kind")
	BackupStoreFailing = gauge("backup_store_failing", "1 if this conductor could not read the backup store last time.").
				WithLabelValues()

	Fences = counter("fences_total", "Fences of hosts that have ended, by outcome: off or failed.", "outcome")

	SchedulingSeconds = histogram("scheduling_seconds",
		"The time to rank the hosts for one request.", shortBuckets, "outcome")
	HTTPSeconds = histogram("http_request_seconds",
		"The time to answer an API request.", shortBuckets, "method", "status")
	Overloads = counter("overloads_total",
		"Requests refused with a 429, by the share that their caller had used up.", "share")
	TaskSeconds = histogram("agent_task_seconds",
		"The time of each task on this host.", longBuckets, "task", "outcome")
	FreeDiskBytes = gauge("host_free_disk_bytes", "The free space where the guests' disks are.", "host")
	HostProblems  = gauge("host_problems",
		"The problems that each check of `ferry doctor host` finds.", "host", "check")
	MinionsConnected  = gauge("minions_connected", "Minions that this master holds a connection to.", "cluster")
	CertificateExpiry = gauge("certificate_expiry_timestamp_seconds", "When the API's certificate runs out.", "path")
	Ready             = gauge("ready", "1 if /readyz answers 200.", "role")

	RequestsInProgress = gauge("rpc_requests_in_progress", "Requests from other roles that are being handled.").
				WithLabelValues()
)

// These metrics are read from the database at each scrape, so every controller reports the same values.
var (
	QueueDepth      = gauge("queue_depth", "Moves that wait for a slot, and job targets that wait for a minion.", "queue")
	OpenMoves       = gauge("moves_open", "Moves that are under_way, or undecided.", "state")
	HeldUp          = gauge("operations_held_up", "Operations that wait for a host or a service that does not answer.")
	Hosts           = gauge("hosts", "Hosts that are up, disabled, forced_down or down.", "state")
	BackupRecords   = gauge("backups", "Backups, by status.", "status")
	BackupSchedules = gauge("backup_schedules", "Backup schedules that are ok, late or failing.", "state")
	FenceChecks     = gauge("fence_checks", "Hosts whose fence devices were ok or failing at their last check.", "state")
	Snapshots       = gauge("snapshots", "Snapshots that lie on the hosts.")
	Volumes         = gauge("volumes", "Volumes, by backend and status.", "backend", "status")
	VolumeGiB       = gauge("volume_gibibytes", "The size of the volumes, by backend and status.", "backend", "status")
)

func init() {
	Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	gauge("build_info", "Always 1.", "version").WithLabelValues(build.Version()).Set(1)
}

// Outcome turns an error into a label value: "ok", or the kind of the fault.
func Outcome(err error) string {
	if err == nil {
		return "ok"
	}
	return string(fault.From(err).Kind)
}
