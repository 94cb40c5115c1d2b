package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Matrix is a matrix.Dist without its element type.
type Matrix struct {
	Grid       *Grid
	Layout     Layout
	Rows, Cols int
	Local      device.View
}

// String returns the matrix's dimensions and layout.
func (m Matrix) String() string { return fmt.Sprintf("%d×%d %v", m.Rows, m.Cols, m.Layout) }

// transposed returns mᵀ, which shares m's memory.
func (m Matrix) transposed() Matrix {
	return Matrix{m.Grid, Layout{m.Layout.Cols, m.Layout.Rows}, m.Cols, m.Rows, m.Local.Transposed()}
}

// distribution returns how m is dealt among the ranks of its grid. Its blocks are no longer
// than m, so the periods of a matrix that has elements cannot overflow.
func (m Matrix) distribution() distribution {
	return m.Grid.distribution(Layout{m.Layout.Rows.fitted(m.Rows), m.Layout.Cols.fitted(m.Cols)})
}

// operand is a Matrix as the ranks of one call see it.
type operand struct {
	distribution
	rows, cols int
	local      part
}

func newOperand(m Matrix) operand {
	d := m.distribution()
	return operand{d, m.Rows, m.Cols, wholePart(m.Local, d.shareOf(m.Grid.rank))}
}

// A Call is an operation on distributed matrices, which the members of their grids make.
// Those ranks are numbered as in the grid if there is just one, and otherwise as in the union.
type Call struct {
	spec     call.Spec
	space    device.Space
	grids    []*Grid // by operand; the last is the result's
	operands []operand
	refusal  error // why the call is to be refused

	rank, size int    // rank is -1 if this rank is in none of the grids
	union      *union // nil if there is one grid

	// work reads nothing of the caller's but the elements, as the caller may have moved on.
	work func(ctx context.Context, s device.Space, x *exchanger) error
}

// Refusal returns the call of a rank whose arguments are bad. ms are those of its matrices
// that have a grid.
func Refusal(op string, cause error, ms ...Matrix) *Call {
	c := &Call{spec: call.Spec{Verb: call.AllToAllV, Name: op}, refusal: cause}
	for _, m := range ms {
		c.grids = append(c.grids, m.Grid)
	}
	return c
}

var errSeveralOrigins = errors.New("the matrices' grids were made from different communicators; they must come from one")

// newCall returns a call that lacks only its work.
func newCall(sig *signature, s device.Space, ms ...Matrix) *Call {
	c, first := Refusal(sig.op, nil, ms...), ms[0].Grid
	c.spec, c.space = ms[len(ms)-1].Grid.details.spec(sig), s
	c.rank, c.size = first.rank, len(first.members)
	if slices.ContainsFunc(c.grids, func(g *Grid) bool { return g.origin != first.origin }) {
		c.refusal = errSeveralOrigins
	} else if slices.ContainsFunc(c.grids, func(g *Grid) bool { return g != first }) {
		c.union = newUnion(c.grids)
		c.rank, c.size = c.union.rank, len(c.union.members)
	}
	for _, m := range ms {
		o := newOperand(m)
		if c.union != nil {
			o.gridRanks = c.union.gridRanks(m.Grid)
		}
		c.operands = append(c.operands, o)
	}
	return c
}

// Run makes the call.
func (c *Call) Run(ctx context.Context) error {
	switch {
	case c.refusal != nil || ctx == nil:
		return c.refuse(cmp.Or(c.refusal, fault.ErrNilContext))
	case c.rank < 0:
		return nil
	case c.union == nil:
		return c.steps(c.grids[0].work).Run(ctx, c.grids[0].work, c.space, c.spec)
	}
	e, err := c.union.enter(ctx, c.spec)
	if err == nil {
		err = e.wait()
	}
	if err != nil {
		return err
	}
	return c.steps(e.comm).run(ctx, e.comm, c.space, c.spec, c.grids)
}

// Start is Run without waiting.
func (c *Call) Start(ctx context.Context) *async.Request {
	switch {
	case c.refusal != nil || ctx == nil || c.rank < 0:
		return comm.Ended(c.Run(ctx))
	case c.union == nil:
		return c.steps(c.grids[0].work).start(ctx, c.grids[0].work, c.space, c.spec, nil)
	}
	e, err := c.union.enter(ctx, c.spec)
	if err != nil {
		return comm.Ended(err)
	}
	request := c.steps(e.comm).start(ctx, e.comm, c.space, c.spec, c.grids)
	return async.Go(func() error { return cmp.Or(e.wait(), request.Wait()) })
}

// steps returns the call's work, which counts its bytes on the given communicator.
func (c *Call) steps(on *comm.Comm) Steps {
	return func(ctx context.Context, s device.Space, step Step) error {
		x := &exchanger{rank: c.rank, size: c.size, step: step, Limits: c.grids[len(c.grids)-1].limits.or(s)}
		if err := c.work(ctx, s, x); err != nil {
			return err
		}
		on.Count(c.spec, x.sent, x.received)
		return nil
	}
}

// run makes a call on g alone. Unlike a Call it cannot be started, and so needs nothing on the
// heap. That is also why work takes its exchanger by value.
func (g *Grid) run(ctx context.Context, s device.Space, sig *signature, work func(context.Context, device.Space, exchanger) (traffic, error)) error {
	switch {
	case ctx == nil:
		return Refusal(sig.op, fault.ErrNilContext, Matrix{Grid: g}).Run(ctx)
	case !g.Member():
		return nil
	}
	spec := g.details.spec(sig)
	return Steps(func(ctx context.Context, s device.Space, step Step) error {
		moved, err := work(ctx, s, exchanger{rank: g.rank, size: len(g.members), step: step, Limits: g.limits.or(s)})
		if err == nil {
			g.work.Count(spec, moved.sent, moved.received)
		}
		return err
	}).Run(ctx, g.work, s, spec)
}

// refuse fails every communicator on which a peer could be waiting for this rank:
// its arguments are bad, so they do not tell which.
func (c *Call) refuse(cause error) (err error) {
	for _, g := range c.grids {
		for _, each := range []*comm.Comm{g.all, g.work} {
			if g.Member() && each.Err() == nil {
				err = each.Refuse(c.spec, cause)
			}
		}
	}
	if err == nil {
		return fault.Local(fault.Invalid, c.spec.Name, cause)
	}
	return err
}
