package runner

import (
	"context"

	"gorm.io/gorm"
)

// Follower has work to do around the steps of every workflow.
type Follower interface {
	// BeforeAttempt is the first part of each Do and Undo, which fails if it does. holdLease fails a transaction of a
	// conductor that no longer runs the operation.
	BeforeAttempt(ctx context.Context, attempt Attempt, holdLease func(*gorm.DB) error) error
	// Ended is called once an operation's end has been committed. A crash can skip the call.
	Ended(ctx context.Context, subject string)
}

// NoteEnd tells the follower that an operation has ended. The caller of Start does so for one that had no step to run.
func (r *Runner) NoteEnd(ctx context.Context, subject string) {
	if r.Follower != nil {
		r.Follower.Ended(ctx, subject)
	}
}
