package standby

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ferry/ferry/catalog/standbys"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/internal/wire"
)

// Findings reports the protected servers that have no whole standby, or one that is far behind or misplaced.
func (s *Service) Findings(ctx context.Context) ([]wire.Finding, error) {
	read := s.DB.Read(ctx)
	all, listErr := standbys.List(read)
	var working []string
	err := admission.Background(read).Pluck("subject", &working).Error
	var findings []wire.Finding
	for _, status := range all {
		if status.Server.OperationID != 0 || slices.Contains(working, status.Server.ID) {
			continue // The doctor lists it as busy, and its rounds wait for the operation.
		}
		if finding, found := s.examine(&status); found {
			finding.Kind, finding.Host, finding.ServerID = "standby", status.Standby.Host, status.Server.ID
			if problem := status.Problem(); problem != nil {
				finding.Detail += ": " + problem.For(true)
			}
			findings = append(findings, finding)
		}
	}
	return findings, cmp.Or(listErr, err)
}

func (s *Service) examine(status *standbys.Status) (finding wire.Finding, found bool) {
	const remedy = "remove the cause, or run `ferry server protect --host` or `ferry server unprotect`"
	limit := max(s.cfg.Replication.LagWarning.Duration, 3*s.cfg.Replication.Interval.Duration)
	switch state := status.State(); {
	case state == standbys.Failed:
		return wire.Finding{Problem: true, Detail: "is to be protected, but has no whole standby", Remedy: remedy}, true
	case state != standbys.Whole:
		return wire.Finding{Detail: "has no whole standby yet"}, true
	case status.Server.VMState.IsShelved():
		return finding, false
	case status.Lag() > limit:
		detail := fmt.Sprintf("has a standby that is %s behind", status.Lag().Round(time.Second))
		return wire.Finding{Problem: true, Detail: detail, Remedy: remedy}, true
	case status.Protection.Problem != nil:
		return wire.Finding{Problem: true, Detail: "has a standby that ought to move", Remedy: remedy}, true
	}
	return finding, false
}
