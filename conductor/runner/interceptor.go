package runner

import "context"

// Interceptor stands between a runner and its workflows, so that a test can break any step without knowing
// it.
type Interceptor interface {
	// Registered is told of each workflow.
	Registered(kind string, steps []string)
	// Attempt is called in place of each Do and Undo. Calling work runs the real one.
	Attempt(ctx context.Context, attempt Attempt, work func() error) error
}

// Attempt is one call of a step's Do or Undo.
type Attempt struct {
	Kind, Subject, Step, Host string
	Undoing                   bool
}

type noInterceptor struct{}

func (noInterceptor) Registered(string, []string) {}

func (noInterceptor) Attempt(_ context.Context, _ Attempt, work func() error) error { return work() }
