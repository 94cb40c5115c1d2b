package main

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// restore gives a healed job's new session its state. That comes from the survivors' old sessions
// if they hold all of it, as data-parallel replicas do. Otherwise it comes from the checkpoint, and
// without one the job starts over. old is nil on a rank that has been restarted.
func restore[F ops.Float](ctx context.Context, m *lbcomm.Manager, s, old *session[F]) error {
	var kept checkpoint.State
	if old != nil {
		kept = old.state()
		if stream := old.model.ops.Stream(); stream != nil {
			_ = stream.Sync(ctx) // what it has skipped does not matter: the optimizer knows if its update was cut short
		}
	}
	err := checkpoint.RestoreFrom(ctx, m, s.state(), kept)
	switch {
	case errors.Is(err, checkpoint.ErrNoCopy):
		report.Printf(m, "falling back: %v\n", err)
		return openCheckpoint(ctx, m, s)
	case err != nil:
		return err
	}
	report.Printf(m, "restored ranks %v from copies, after step %d\n", m.Replaced(), s.optimizer.Steps())
	return s.saveIfDue(ctx) // the death may have cut that short
}
