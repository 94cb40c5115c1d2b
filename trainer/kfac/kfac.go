package kfac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/trainer/internal/vote"
)

// ErrNotPositiveDefinite is wrapped by the error for a damped factor that has no
// Cholesky factorisation. All ranks get it from the same call: the one in which
// the inverse would have taken effect, or Close.
var ErrNotPositiveDefinite = errors.New("not positive definite")

// Preconditioner is one rank's part of K-FAC for one model.
type Preconditioner[T float32 | float64] struct {
	model     model[T]
	layout    layout
	schedule  schedule
	twoModels bool

	side     *engine.Comm
	inverter *inverter[T] // nil on the primary grid
	applier  *applier[T]  // nil on the secondary grid
	bridge   *bridge[T]   // nil if the trainer is unsplit

	records, weights, inverses []T
	due                        bool // inverses are under way, for the next compute step
	err                        error
}

// New returns a Preconditioner for the trainer as m has it split now. All its
// ranks pass the same Config and layers of the same shapes.
func New[T float32 | float64](ctx context.Context, m *lbcomm.Manager, layers []Layer[T], cfg Config) (*Preconditioner[T], error) {
	p := &Preconditioner[T]{model: slices.Clone(layers)}
	if err := p.init(ctx, m, cfg.withDefaults()); err != nil {
		p.release()
		return nil, opError(err)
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
	role, all, inverters := m.GridType(), p.side, p.side.Size()
	if role != lbcomm.NoGrid {
		if all, err = m.Combined().Dup(ctx, engine.WithName("kfac bridge")); err != nil {
			return err
		}
		p.bridge = &bridge[T]{
			both: all, side: p.side,
			primary: m.PrimaryRanks(), secondary: m.SecondaryRanks(),
			onPrimary: role == lbcomm.PrimaryGrid, async: m.Subgrid().Async,
		}
		p.twoModels, inverters = m.Subgrid().TwoModels, len(p.bridge.secondary)
	}
	if err := agree(ctx, all, p.model, cfg); err != nil {
		return err
	}
	p.schedule, p.layout = newSchedule(cfg), newLayout(p.model, inverters, cfg.InvertOnRoot)
	p.inverses = make([]T, p.layout.total)
	if role != lbcomm.PrimaryGrid {
		p.inverter = newInverter[T](p.side, cfg, p.layout)
	}
	if role != lbcomm.SecondaryGrid {
		p.applier = newApplier(p.side, cfg, p.model)
	}
	return nil
}

// agree fails on all ranks of c unless all have the same valid arguments.
func agree[T float](ctx context.Context, c *engine.Comm, m model[T], cfg Config) error {
	mine := vote.Terms{Facts: []string{m.String(), fmt.Sprintf("%+v", cfg)}}
	if problem := cmp.Or(m.validate(), cfg.validate()); problem != nil {
		mine.Problem = strings.TrimPrefix(problem.Error(), invalid("").Error())
	}
	return vote.Agree(ctx, c, "kfac", mine)
}

// Close waits for the inverses that are under way, and frees the communicators.
// It returns no error that Step has returned, and may be repeated.
func (p *Preconditioner[T]) Close(ctx context.Context) (err error) {
	if p.err == nil {
		err = p.fail(p.collect(ctx))
	}
	p.release()
	p.err = opError(engine.ErrClosed)
	return err
}

func (p *Preconditioner[T]) comms() (comms []*engine.Comm) {
	if p.side != nil {
		comms = append(comms, p.side)
	}
	if p.bridge != nil {
		comms = append(comms, p.bridge.both)
	}
	return comms
}

func (p *Preconditioner[T]) release() {
	for _, c := range p.comms() {
		c.Close()
	}
}

// fail records err, if there is one, and passes it to the ranks that lack it.
func (p *Preconditioner[T]) fail(err error) error {
	if err == nil {
		return nil
	}
	p.err = opError(err)
	if !errors.Is(err, ErrNotPositiveDefinite) {
		for _, c := range p.comms() {
			c.Abort(p.err)
		}
	}
	return p.err
}

// opError makes err an *engine.OpError, unless it has one.
func opError(err error) error {
	if _, ok := errors.AsType[*engine.OpError](err); ok {
		return err
	}
	return &engine.OpError{Op: "kfac", Err: err}
}
