package kfac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

const op = "kfac"

// ErrNotPositiveDefinite is wrapped by the error for a damped factor that has no
// Cholesky factorisation. All ranks get it from the same Step: the one in which
// the inverse would have taken effect.
var ErrNotPositiveDefinite = matrix.ErrNotPositiveDefinite

// Preconditioner is one rank's part of K-FAC for one model.
type Preconditioner[T float32 | float64] struct {
	model     model[T]
	schedule  schedule
	twoModels bool

	side      *engine.Comm
	all       *engine.Comm  // both sides; side itself if the trainer is unsplit
	inverter  *inverter[T]  // nil on the primary grid
	applier   *applier[T]   // nil on the secondary grid
	transfers *transfers[T] // nil if the trainer is unsplit

	records, weights []T
	inverses         inverses[T]
	due              bool // inverses are under way, for the next compute step
	err              error
}

// New returns a Preconditioner for the trainer as m has it split now. All its
// ranks pass the same Config and layers of the same shapes.
func New[T float32 | float64](ctx context.Context, m *lbcomm.Manager, layers []Layer[T], cfg Config) (*Preconditioner[T], error) {
	p := &Preconditioner[T]{model: slices.Clone(layers)}
	if err := p.init(ctx, m, cfg.withDefaults()); err != nil {
		p.release()
		return nil, err
	}
	return p, nil
}

func (p *Preconditioner[T]) init(ctx context.Context, m *lbcomm.Manager, cfg Config) (err error) {
	if m == nil {
		return invalid("the Manager is nil")
	}
	if p.side, err = m.KFAC().Dup(ctx, engine.WithName("kfac")); err != nil {
		return err
	}
	p.all = p.side
	role, inverters := m.GridType(), p.side.Size()
	if role != lbcomm.NoGrid {
		if p.all, err = m.Combined().Dup(ctx, engine.WithName("kfac combined")); err != nil {
			return err
		}
		p.transfers = &transfers[T]{
			both: p.all, side: p.side,
			primary: m.PrimaryRanks(), secondary: m.SecondaryRanks(),
			onPrimary: role == lbcomm.PrimaryGrid, async: m.Subgrid().Async,
		}
		p.twoModels, inverters = m.Subgrid().TwoModels, len(p.transfers.secondary)
	}
	if err := agree(ctx, p.all, p.model, cfg); err != nil {
		return err
	}
	l := newPacking(p.model, inverters, cfg.InvertOnRoot)
	p.schedule = newSchedule(cfg)
	p.inverses = inverses[T]{packing: l, data: make([]T, l.total)}
	if role != lbcomm.PrimaryGrid {
		p.inverter = newInverter[T](p.side, cfg, l)
	}
	if role != lbcomm.SecondaryGrid {
		p.applier = newApplier(p.side, cfg, p.model)
	}
	return nil
}

// agree fails on all ranks of c unless all have the same valid arguments.
func agree[T float](ctx context.Context, c *engine.Comm, m model[T], cfg Config) error {
	return c.Agree(ctx, op, engine.Proposal{
		Args:    []string{m.String(), fmt.Sprintf("%+v", cfg)},
		Invalid: cmp.Or(m.validate(), cfg.validate()),
	})
}

// invalid is the error for a bad argument that no other rank knows of yet.
func invalid(format string, args ...any) error {
	return &engine.OpError{Op: op, Err: fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))}
}

// Close frees the communicators. With Async it first waits for the transfers that
// the last compute step began; it starts none, so a rank may call it at any time.
// It returns no error that Step has returned, and may be repeated.
func (p *Preconditioner[T]) Close(ctx context.Context) (err error) {
	if p.err == nil && p.transfers != nil {
		err = p.fail(p.transfers.finish(ctx))
	}
	p.release()
	p.err = &engine.OpError{Op: op, Err: engine.ErrClosed}
	return err
}

func (p *Preconditioner[T]) release() {
	p.side.Close()
	p.all.Close()
}

// fail passes err, if there is one, to the ranks that lack it. It records and
// returns the trainer's first failure, of which err may be only an effect.
func (p *Preconditioner[T]) fail(err error) error {
	switch {
	case errors.Is(err, ErrNotPositiveDefinite): // all ranks find it themselves, each in its own time
		p.err = &engine.OpError{Op: op, Err: err}
	case err != nil:
		p.err = p.all.Fail(op, err)
		_ = p.side.Fail(op, p.err) // the same, unless it has failed first
	}
	return p.err
}
