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
	m.alarm.Abort(cause)
	m.family.Abort(cause)
}

// armAlarm lets another rank's Abort reach the communicators that it is not in.
// World cannot carry that news, as it may fail while the trainers go on.
func (m *Manager) armAlarm(ctx context.Context) (err error) {
	if m.alarm, err = m.world.Dup(ctx, engine.WithName("abort")); err != nil {
		return err
	}
	port, done := (*comm.Comm)(m.alarm), make(relayDone)
	comm.Attach(port, func() relayDone { return done })
	go func() {
		defer close(done)
		<-port.Alive().Done()
		if err := port.Aborted(); err != nil {
			m.family.Fail(err)
		}
	}()
	return nil
}

// relayDone makes closing the alarm wait for the goroutine that listens to it.
type relayDone chan struct{}

func (done relayDone) Close() error {
	<-done
	return nil
}
