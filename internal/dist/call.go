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

// operand is a Matrix as the ranks of one call see it.
type operand struct {
	distribution
	rows, cols int
	local      part
	summary    string // for the call's signature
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

// The names of the operations, in errors and counters.
const (
	RedistributeOp = "redistribute"
	GemmOp         = "gemm"
)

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

// newCall returns a call that lacks only its work and the details of its signature.
func newCall(op string, s device.Space, ms ...Matrix) *Call {
	c, first := Refusal(op, nil, ms...), ms[0].Grid
	c.spec.Type, c.space = ms[0].Local.Type, s
	c.rank, c.size = first.rank, len(first.members)
	if slices.ContainsFunc(c.grids, func(g *Grid) bool { return g.origin != first.origin }) {
		c.refusal = errSeveralOrigins
	} else if slices.ContainsFunc(c.grids, func(g *Grid) bool { return g != first }) {
		c.union = newUnion(c.grids)
		c.rank, c.size = c.union.rank, len(c.union.members)
	}
	for _, m := range ms {
		o := operand{m.Grid.distribution(m.Layout), m.Rows, m.Cols, part{m.Local, m.Grid.Share(m.Layout).share}, m.String()}
		if c.union != nil {
			o.gridRanks = c.union.gridRanks(m.Grid)
			o.summary += fmt.Sprint(" on grid ", m.Grid.serial)
		}
		c.operands = append(c.operands, o)
	}
	return c
}

// Redistribution returns the call that copies src to dst, whose local parts are in s. They
// have the same dimensions, and are one matrix or do not overlap.
func Redistribution(s device.Space, dst, src Matrix) *Call {
	c := newCall(RedistributeOp, s, src, dst)
	from, to := c.operands[0], c.operands[1]
	c.spec.Detail = fmt.Sprintf("%s to %s, %s", from.summary, to.summary, PlaceOf(s))
	c.work = func(ctx context.Context, s device.Space, x *exchanger) error {
		routes := newRoutes(to.distribution, from.distribution, false, x.rank, x.size)
		return x.move(ctx, s, transfer{routes: routes, to: to.local, from: from.local, window: whole(from.rows, from.cols)})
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
	return c.steps(e.comm).Run(ctx, e.comm, c.space, c.spec)
}

// Start is Run without waiting.
func (c *Call) Start(ctx context.Context) *async.Request {
	switch {
	case c.refusal != nil || ctx == nil || c.rank < 0:
		return comm.Ended(c.Run(ctx))
	case c.union == nil:
		return c.steps(c.grids[0].work).start(ctx, c.grids[0].work, c.space, c.spec)
	}
	e, err := c.union.enter(ctx, c.spec)
	if err != nil {
		return comm.Ended(err)
	}
	request := c.steps(e.comm).start(ctx, e.comm, c.space, c.spec)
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
