package wire

import (
	"time"

	"github.com/ferry/ferry/internal/operation"
)

// Blocklist has Ceph refuse every client that has one of the images open, or that had it open on a host which has
// since been cut off. It must succeed before another guest opens them, and never be sent after that. Its subject is
// a server or a volume, and it may go to any host that offers hosttrait.OfferRBD. It has no undo.
const Blocklist TaskKind[BlocklistArgs, None] = operation.StepBlocklist

// BlocklistArgs names images as POOL/IMAGE.
type BlocklistArgs struct {
	Images []string `json:"images"`
}

// InspectPool asks an agent that offers hosttrait.OfferRBD about its pool. It answers within MaxPoolInspection, and
// does not fail merely because Ceph is down.
const InspectPool Method[None, PoolReport] = "inspect_pool"

// MaxPoolInspection is shorter than the default time for which a request waits for its reply.
const MaxPoolInspection = 8 * time.Second

// PoolReport describes a pool as one host sees it.
type PoolReport struct {
	// Problem says why the host cannot use the pool. The other fields are then empty.
	Problem string `json:"problem,omitempty"`
	// Images lists the images of volumes as POOL/IMAGE. cloud.ParseRBDImage gives each one's volume.
	Images []string `json:"images,omitempty"`
	// Warning has Ceph's own words, unless the cluster is healthy.
	Warning string `json:"warning,omitempty"`
}
