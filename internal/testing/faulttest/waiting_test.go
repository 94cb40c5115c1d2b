//go:build linux

package faulttest

import (
	"context"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// warnsSoon is for jobs that use enter. A warning is the one sure sign that a blocking
// call has begun to wait, and that the library has found out for whom.
var warnsSoon = engine.Config{WarnAfter: 3 * watch.Tick}

// enter empties the log, makes a call in the background, and returns once that has had its warning or has ended.
func (r *rank) enter(call func() error) (wait func() error) {
	r.Helper()
	r.log.TakeAll()
	ended := make(chan error, 1)
	go func() { ended <- call() }()
	r.until("a warning", func() bool { return r.log.FilterMessageSnippet("is still waiting").Len()+len(ended) > 0 })
	return func() error { return <-ended }
}

// expire makes a call whose deadline passes just after its warning.
func (r *rank) expire(call func(context.Context) error) error {
	r.Helper()
	ctx, pass := testkit.DeadlineOnDemand()
	wait := r.enter(func() error { return call(ctx) })
	pass()
	return wait()
}

func (r *rank) warnings() (texts []string) {
	for _, entry := range r.log.All() {
		texts = append(texts, entry.Message)
	}
	return texts
}
