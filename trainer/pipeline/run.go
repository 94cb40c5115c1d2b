package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// doubleBuffered is the depth of a ring in which one buffer travels while a pass has the other.
const doubleBuffered = 2

// A plan is what a stage does in one run.
type plan[T engine.Number] struct {
	op      string
	rows    []int
	offsets []int
	passes  []Pass[T] // by direction
	actions []action

	slots                  int
	outputDepth, gradDepth int
}

func (p *Pipeline[T]) run(ctx context.Context, pl plan[T]) error {
	if p.running {
		return invalid("a run during another; a pass must not call Train or Forward")
	}
	p.running = true
	defer func() { p.running = false }()

	pl.rows = slices.Clone(pl.rows) // a pass may change the caller's
	mine := engine.Proposal{Args: []string{fmt.Sprintf("micro-batches of %v rows", pl.rows)}, Group: p.replica}
	pl.offsets, mine.Invalid = offsetsOf(pl.rows)
	if missing := slices.IndexFunc(pl.passes, func(pass Pass[T]) bool { return pass == nil }); missing >= 0 {
		mine.Invalid = fmt.Errorf("the %v pass is nil", direction(missing))
	}
	if err := p.comm.Agree(ctx, pl.op, mine); err != nil {
		return err
	}
	if err := p.executeOrFail(ctx, &pl); err != nil {
		return err
	}
	// A rank that went on before all had succeeded could wait for a failed one on another communicator.
	return p.comm.Barrier(ctx)
}

// executeOrFail tells all ranks if the plan ends early in any way, and leaves no transfer behind.
func (p *Pipeline[T]) executeOrFail(ctx context.Context, pl *plan[T]) (err error) {
	passCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.comm.Context(), cancel)()

	err = errors.New("a pass ended its goroutine")
	defer func() {
		panicked := recover()
		if panicked != nil {
			err = fmt.Errorf("a pass panicked: %v", panicked)
		}
		if err != nil {
			// The failure goes out first, so that peers do not take the cancellation for the cause.
			err = p.comm.Fail(pl.op, err)
			cancel()
			_ = p.drain() // which repeats the failure
		}
		if panicked != nil {
			panic(panicked)
		}
	}()
	return p.execute(ctx, passCtx, pl)
}

// execute starts each action's receive before the action ahead of it, and waits for a send
// only when its buffer is needed. So both overlap with the passes.
func (p *Pipeline[T]) execute(ctx, passCtx context.Context, pl *plan[T]) error {
	if err := p.reserve(pl); err != nil {
		return err
	}
	posted := 0
	for i, a := range pl.actions {
		for ; posted < min(i+2, len(pl.actions)); posted++ {
			next := pl.actions[posted]
			from, _ := p.ends(next.direction)
			if err := from.receive(ctx, p.comm, next.index, pl.rows[next.index]); err != nil {
				return err
			}
		}
		if err := p.callPass(passCtx, pl, a); err != nil {
			return err
		}
		_, to := p.ends(a.direction)
		if err := to.send(ctx, p.comm, a.index, pl.rows[a.index]); err != nil {
			return err
		}
	}
	if p.stream != nil { // the passes' calls need passCtx until then, and may yet fail
		if err := p.stream.Sync(passCtx); err != nil {
			return err
		}
	}
	return p.drain()
}

// reserve provides the plan's buffers. An input arrives while all slots are still taken.
func (p *Pipeline[T]) reserve(pl *plan[T]) error {
	if len(pl.rows) == 0 {
		return nil
	}
	depths, rows := [...]int{pl.slots + 1, pl.outputDepth, pl.gradDepth, pl.gradDepth}, slices.Max(pl.rows)
	for i, r := range p.rings() {
		if err := r.reserve(p.stream, min(depths[i], len(pl.rows)), rows); err != nil {
			return err
		}
	}
	return nil
}

// ends returns the rings that a pass reads from and writes to.
func (p *Pipeline[T]) ends(d direction) (from, to *ring[T]) {
	if d == forward {
		return &p.inputs, &p.outputs
	}
	return &p.outputGrads, &p.inputGrads
}

// callPass waits until no transfer uses a micro-batch's matrices, and gives them to the pass.
func (p *Pipeline[T]) callPass(ctx context.Context, pl *plan[T], a action) (err error) {
	b := MicroBatch[T]{
		Index: a.index, Last: a.index == len(pl.rows)-1,
		Offset: pl.offsets[a.index], Rows: pl.rows[a.index], Slot: a.index % pl.slots,
	}
	acquire := func(r *ring[T]) (m *matrix.Dense[T]) {
		if err == nil {
			m, err = r.acquire(b.Index, b.Rows)
		}
		return m
	}
	b.Input, b.Output = acquire(&p.inputs), acquire(&p.outputs)
	if a.direction == backward {
		b.OutputGrad, b.InputGrad = acquire(&p.outputGrads), acquire(&p.inputGrads)
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	defer p.comm.Span(a.direction.String()).End()
	if err := pl.passes[a.direction](ctx, b); err != nil {
		return fmt.Errorf("%v: %w", a, err)
	}
	return nil
}

func (p *Pipeline[T]) drain() (err error) {
	for _, r := range p.rings() {
		err = cmp.Or(err, r.drain())
	}
	return err
}
