package lbcomm

import (
	"context"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
)

// Abort fails World and every communicator that came from it, on all ranks, with
// [engine.ErrAborted]. Once a rank has been lost, it reaches only those that this
// rank is in. It waits for no rank, and cause may be nil.
func (m *Manager) Abort(cause error) {
	m.aborts.Abort(cause)
	m.family.Abort(cause)
}

// watchAborts passes another rank's Abort on to this rank's communicators, including
// those that the other rank is not in. It takes a communicator of its own, because World
// may fail while the trainers go on.
func (m *Manager) watchAborts(ctx context.Context) (err error) {
	if m.aborts, err = m.world.Dup(ctx, engine.WithName("abort")); err != nil {
		return err
	}
	aborts, done := (*comm.Comm)(m.aborts), make(watcherDone)
	comm.Attach(aborts, func() watcherDone { return done })
	go func() {
		defer close(done)
		<-aborts.Alive().Done()
		if err := aborts.Aborted(); err != nil {
			m.family.Fail(err)
		}
	}()
	return nil
}

// watcherDone makes the communicator's Close wait for the goroutine that watches it.
type watcherDone chan struct{}

func (done watcherDone) Close() error {
	<-done
	return nil
}
