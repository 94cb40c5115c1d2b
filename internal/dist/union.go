package dist

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/detach"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// union is the members of several grids that have one origin. They make their calls on a
// communicator of their own, which the first call sets up without the other ranks.
type union struct {
	grids   []*Grid // each once, oldest first
	members []int   // ranks of the grids' parent, ascending
	rank    int     // this rank's index in members, or -1
	name    string  // the same on all ranks that name these grids
}

func newUnion(grids []*Grid) *union {
	u := &union{grids: slices.Clone(grids)}
	slices.SortFunc(u.grids, func(g, h *Grid) int { return g.serial - h.serial })
	u.grids = slices.Compact(u.grids)
	serials := make([]int, len(u.grids))
	for i, g := range u.grids {
		serials[i], u.members = g.serial, append(u.members, g.members...)
	}
	slices.Sort(u.members)
	u.members = slices.Compact(u.members)
	u.rank = slices.Index(u.members, grids[0].all.Rank())
	u.name = fmt.Sprint("grids ", serials)
	return u
}

// gridRanks returns each member's rank in g, or -1.
func (u *union) gridRanks(g *Grid) []int {
	ranks := slices.Repeat([]int{-1}, len(u.members))
	for gridRank, parentRank := range g.members {
		member, _ := slices.BinarySearch(u.members, parentRank)
		ranks[member] = gridRank
	}
	return ranks
}

// unionComms holds the communicators of the unions that a grid is part of. It is attached
// to the grid's communicator all, so they close when any one of their grids is closed or
// collected.
type unionComms struct {
	mu     sync.Mutex
	byName map[string]*comm.Comm
}

func unionCommsOf(g *Grid) *unionComms {
	return comm.Attach(g.all, func() *unionComms { return &unionComms{byName: make(map[string]*comm.Comm)} })
}

// get returns the named communicator, which open makes if there is none.
func (u *unionComms) get(name string, open func() (*comm.Comm, error)) (*comm.Comm, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if c := u.byName[name]; c != nil {
		return c, nil
	}
	c, err := open()
	if err != nil {
		return nil, err
	}
	// A grid that outlives many others must not keep what it shared with them.
	maps.DeleteFunc(u.byName, func(_ string, c *comm.Comm) bool { return c.Closed() })
	u.byName[name] = c
	return c, nil
}

func (u *unionComms) Close() (err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range u.byName {
		err = errors.Join(err, c.Close())
	}
	return err
}

// open returns the union's communicator. If it is new, calls on it wait until all members
// have opened it.
func (u *union) open(ctx context.Context) (*comm.Comm, error) {
	for _, g := range u.grids {
		if err := g.all.Err(); err != nil {
			return nil, err
		}
	}
	older, newest := u.grids[:len(u.grids)-1], u.grids[len(u.grids)-1]
	return unionCommsOf(newest).get(u.name, func() (*comm.Comm, error) {
		name := strings.TrimSuffix(newest.all.Name(), "grid/view") + u.name
		c, err := newest.all.Subset(ctx, call.MixString(0, u.name), u.members, func(s *comm.Settings) { s.SetName(name) })
		if err != nil {
			return nil, err
		}
		// A rank that is wrong about its grids can fail only those that it names.
		for _, g := range u.grids {
			c.FailWith(g.all)
		}
		for _, g := range older {
			_, _ = unionCommsOf(g).get(u.name, func() (*comm.Comm, error) { return c, nil }) // which cannot fail
		}
		return c, nil
	})
}

// entry is the barriers with which a call on a union begins.
type entry struct {
	*union
	op   string
	comm *comm.Comm

	// The barriers on the grids that this rank is in give the call its slot in their
	// orders. They find the members that name other grids, and so wait on another communicator.
	onGrids []*async.Request
	gridCtx detach.Context // theirs
	// The barrier on the union finds all other differences, also on ranks that only send.
	onUnion *async.Request
}

// enter starts a call's barriers. Unless it fails, wait must follow.
func (u *union) enter(ctx context.Context, whole call.Spec) (*entry, error) {
	e := &entry{union: u, op: whole.Name, gridCtx: detach.New(ctx)}
	barrier := call.Spec{Verb: call.Barrier, Name: whole.Name, Detail: "on " + u.name, Uncounted: true}
	for _, g := range u.grids {
		if g.Member() {
			e.onGrids = append(e.onGrids, g.work.Start(e.gridCtx, &barrier, nil))
		}
	}
	var err error
	if e.comm, err = u.open(ctx); err != nil {
		return nil, e.fail(err)
	}
	barrier.Detail = fmt.Sprint(whole.Type, " ", whole.Detail)
	e.onUnion = e.comm.Start(ctx, &barrier, nil)
	return e, nil
}

// wait returns once all members have made the same call, or the union has failed.
func (e *entry) wait() error {
	for range e.onGrids {
		i, err := async.WaitAny(e.onGrids...)
		if err != nil {
			return e.fail(err)
		}
		e.onGrids[i] = nil
	}
	e.gridCtx.Release()
	return e.onUnion.Wait()
}

// fail ends the call on all members, and returns its error.
func (e *entry) fail(cause error) (err error) {
	// The barriers that still run must not fail a sound grid when the caller cancels its context.
	e.gridCtx.Detach()
	go func() {
		defer e.gridCtx.Release()
		_ = async.WaitAll(e.onGrids...) // a grid keeps its own error
	}()
	closed, shared := errors.Is(cause, fault.ErrClosed), cause
	if closed {
		shared = fmt.Errorf("%w: it has closed one of the grids", fault.ErrPeerLost)
	}
	if e.comm == nil || errors.Is(cause, fault.ErrMismatch) {
		// Some peers may wait on a communicator that this rank does not have.
		for _, g := range e.grids {
			err = g.all.Fail(e.op, shared)
		}
	}
	if e.comm != nil {
		err = e.comm.Fail(e.op, shared)
	}
	if closed {
		return cause
	}
	return err
}
