package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gridlink"
)

// operand is a Dist as a job sees it.
type operand struct {
	distribution
	rows, cols int
	local      part
}

// job is a call on the grids of its operands. It is made by the members of those
// grids, who are numbered as in the grid if there is just one.
type job struct {
	spec     call.Spec
	grids    []*grid.Grid // by operand
	operands []operand
	space    device.Space
	bad      error // why the call is to be refused

	rank, size int     // rank is -1 if this rank is in none of the grids
	bridge     *bridge // nil if there is one grid

	// work must read only the job, as the caller may have moved on.
	work func(ctx context.Context, x *exchanger) error
}

var (
	errNilContext    = errors.New("the context is nil")
	errNoGrid        = errors.New("a matrix is nil, or does not come from this package's constructors")
	errSeveralPlaces = errors.New("the matrices must all be on the host, or all on one stream; move them with Copy")
)

func newJob[T engine.Number](spec call.Spec, matrices ...*Dist[T]) *job {
	j := &job{spec: spec, space: device.Host}
	j.spec.Type = elem.TypeOf[T]()
	for i, d := range matrices {
		if d == nil || d.grid == nil {
			j.reject(errNoGrid)
			continue
		}
		local, err := locate(d)
		j.reject(err)
		if i == 0 {
			j.space = local.space
		} else if local.space != j.space {
			j.reject(errSeveralPlaces)
		}
		j.grids = append(j.grids, d.grid)
		j.operands = append(j.operands, operand{
			distribution{Layout: d.layout, height: d.grid.Height(), width: d.grid.Width()},
			d.rows, d.cols, part{local.View, d.mine},
		})
	}
	if j.bad == nil {
		j.muster()
	}
	return j
}

// reject keeps the first cause to refuse the job.
func (j *job) reject(cause error) {
	if j.bad == nil {
		j.bad = cause
	}
}

// muster numbers the ranks that take part.
func (j *job) muster() {
	first := j.grids[0]
	if !slices.ContainsFunc(j.grids, func(g *grid.Grid) bool { return g != first }) {
		j.rank, j.size = -1, first.Height()*first.Width()
		if first.Member() {
			j.rank = first.Comm().Rank()
		}
		return
	}
	for _, g := range j.grids {
		if gridlink.Of(g).Origin != gridlink.Of(first).Origin {
			j.reject(errors.New("the matrices' grids were made from different communicators; they must come from one"))
			return
		}
	}
	j.bridge = newBridge(j.spec.Name, j.grids)
	j.rank, j.size = j.bridge.rank, len(j.bridge.members)
	for i, g := range j.grids {
		j.operands[i].gridRanks = j.bridge.gridRanks(g)
	}
}

// summary describes operand i for the job's signature.
func (j *job) summary(i int) string {
	o := j.operands[i]
	if j.bridge == nil {
		return describeShape(o.rows, o.cols, o.Layout)
	}
	return fmt.Sprintf("%s on grid %d", describeShape(o.rows, o.cols, o.Layout), gridlink.Of(j.grids[i]).Serial)
}

func (j *job) run(ctx context.Context) error {
	switch {
	case j.bad != nil || ctx == nil:
		return refuse(j.spec, cmp.Or(j.bad, errNilContext), j.grids...)
	case j.rank < 0:
		return nil
	case j.bridge != nil:
		return j.bridge.compose(ctx, j.bridge.enter(ctx), j.space, j.spec, j.steps)
	}
	return compose(ctx, j.port(), j.space, j.spec, j.steps)
}

func (j *job) start(ctx context.Context) *async.Request {
	switch {
	case j.bad != nil || ctx == nil || j.rank < 0:
		return ended(j.run(ctx))
	case j.bridge != nil:
		return j.bridge.startCompose(ctx, j.space, j.spec, j.steps)
	}
	return startCompose(ctx, j.port(), j.space, j.spec, j.steps)
}

func (j *job) port() *comm.Comm {
	if j.bridge != nil {
		return j.bridge.port
	}
	return (*comm.Comm)(gridlink.Of(j.grids[0]).Work)
}

func (j *job) steps(ctx context.Context, s device.Space, do step) error {
	x := &exchanger{rank: j.rank, size: j.size, space: s, do: do}
	if err := j.work(ctx, x); err != nil {
		return err
	}
	j.port().Count(j.spec, x.sent, x.received)
	return nil
}

// refuse fails every communicator on which a peer could be waiting for this rank:
// its arguments are bad, so they do not tell which.
func refuse(spec call.Spec, cause error, grids ...*grid.Grid) error {
	var refusal error
	for _, g := range grids {
		private := gridlink.Of(g)
		for _, c := range []*comm.Comm{private.View, private.Work} {
			if g.Member() && c.Err() == nil {
				refusal = (*comm.Comm)(c).Refuse(spec, cause)
			}
		}
	}
	if refusal == nil {
		return invalid(spec.Name, cause)
	}
	return refusal
}
