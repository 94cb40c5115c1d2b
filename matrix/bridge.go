package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gridlink"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// bridge makes a composed call among the members of several grids.
//
// No communicator joins just those ranks, and none can be split off without the
// ranks that stay away. So the call is made of messages on the newest grid's view,
// and the bridge supplies what a collective would: an order, a check of the
// signature, and failure on all ranks.
type bridge struct {
	name    string              // of the call
	grids   []*gridlink.Private // each once, oldest first
	port    *comm.Comm          // of the newest grid's view
	members []int               // ranks of the view, ascending
	rank    int                 // this rank's index in members, or -1
}

// One tag serves all calls, because two ranks make their common calls in one order.
const bridgeTag = 0

func newBridge(name string, grids []*grid.Grid) *bridge {
	b := &bridge{name: name}
	for _, g := range grids {
		if private := gridlink.Of(g); !slices.Contains(b.grids, private) {
			b.grids, b.members = append(b.grids, private), append(b.members, private.Ranks...)
		}
	}
	slices.SortFunc(b.grids, func(g, h *gridlink.Private) int { return g.Serial - h.Serial })
	slices.Sort(b.members)
	b.members = slices.Compact(b.members)
	b.port = (*comm.Comm)(b.grids[len(b.grids)-1].View)
	b.rank = slices.Index(b.members, b.port.Info().Rank)
	return b
}

// gridRanks returns each member's rank in g, or -1.
func (b *bridge) gridRanks(g *grid.Grid) []int {
	ranks := slices.Repeat([]int{-1}, len(b.members))
	for gridRank, viewRank := range gridlink.Of(g).Ranks {
		member, _ := slices.BinarySearch(b.members, viewRank)
		ranks[member] = gridRank
	}
	return ranks
}

// queue is attached to a view, and runs this rank's calls on it one at a time.
type queue struct {
	mu   sync.Mutex
	last chan struct{} // closed when the latest call has ended
}

func (*queue) Close() error { return nil }

// turn is a place in a queue.
type turn struct {
	previous, done chan struct{}
	rollCalls      []*async.Request
}

// enter takes the call's places: in the queue, and in the order of each grid that
// this rank is in. There it holds a roll call, which finds the members that name
// other grids, and so would wait on another communicator. The first counts the call.
func (b *bridge) enter(ctx context.Context) turn {
	serials := make([]int, len(b.grids))
	for i, g := range b.grids {
		serials[i] = g.Serial
	}
	rollCall := call.Spec{Verb: call.Barrier, Name: b.name, Detail: fmt.Sprint("on grids ", serials)}

	q := comm.Attach(b.port, func() *queue {
		q := &queue{last: make(chan struct{})}
		close(q.last)
		return q
	})
	q.mu.Lock()
	defer q.mu.Unlock()
	t := turn{previous: q.last, done: make(chan struct{})}
	q.last = t.done
	for _, g := range b.grids {
		if g.Work != nil {
			t.rollCalls = append(t.rollCalls, (*comm.Comm)(g.Work).Start(ctx, &rollCall, nil))
			rollCall.Uncounted = true
		}
	}
	return t
}

// await returns when the turn has come, or at the first failure.
func (t turn) await(ctx context.Context) error {
	for range t.rollCalls {
		i, err := async.WaitAny(t.rollCalls...)
		if err != nil {
			return err
		}
		t.rollCalls[i] = nil
	}
	select {
	case <-t.previous:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// compose runs work in its turn. Its steps are all sparse AllToAllVs, and end
// before they return, also on a device.
func (b *bridge) compose(ctx context.Context, t turn, s device.Space, whole call.Spec, work steps) error {
	defer close(t.done)
	for _, older := range b.grids[:len(b.grids)-1] {
		// A rank that was wrong about its grids can fail only the views that it knows.
		stop := context.AfterFunc((*comm.Comm)(older.View).Alive(), func() {
			if err := older.View.Err(); !errors.Is(err, engine.ErrClosed) {
				_ = b.port.Fail(whole.Operation(), err) // the call returns it
			}
		})
		defer stop()
	}
	if err := t.await(ctx); err != nil {
		return b.fail(whole, err)
	}
	blamed, err := b.dissenters(ctx, whole)
	if len(blamed) > 0 {
		// Every member finds the same, so the view need not fail.
		return &engine.OpError{Op: b.name, Ranks: blamed, Err: fmt.Errorf("%w: world ranks %v differ from the rest; this rank passed %v, %s",
			engine.ErrMismatch, blamed, whole.Type, whole.Detail)}
	}
	if err == nil {
		err = work(ctx, s, b.allToAll)
	}
	if err != nil {
		return b.fail(whole, err)
	}
	return nil
}

// fail fails the grids' views on all their ranks, and returns the call's error.
func (b *bridge) fail(whole call.Spec, cause error) (err error) {
	closed, shared := errors.Is(cause, engine.ErrClosed), cause
	if closed {
		shared = fmt.Errorf("%w: it has closed one of the grids", engine.ErrPeerLost)
	}
	for _, g := range b.grids {
		err = (*comm.Comm)(g.View).Fail(whole.Operation(), shared)
	}
	if closed {
		return failure(b.name, cause)
	}
	return err
}

func (b *bridge) startCompose(ctx context.Context, s device.Space, whole call.Spec, work steps) *async.Request {
	fork, err := s.Fork()
	if err != nil {
		return ended(b.fail(whole, invalid(b.name, err)))
	}
	t := b.enter(ctx)
	return async.Go(func() error {
		err := b.compose(ctx, t, fork, whole, work)
		return failure(whole.Name, cmp.Or(err, fork.Join(ctx)))
	})
}

// dissenters returns the world ranks whose call differs from most members'. Each
// member gets the hash of every signature, by Bruck's allgather.
func (b *bridge) dissenters(ctx context.Context, whole call.Spec) ([]int, error) {
	hash := fnv.New64a()
	fmt.Fprintln(hash, whole.Name, whole.Type, whole.Detail)
	n := len(b.members)
	hashes := make([]uint64, n) // from this rank on, cyclically
	hashes[0] = hash.Sum64()
	for have := 1; have < n; have *= 2 {
		more := min(have, n-have)
		if err := async.WaitAll(
			b.post(ctx, device.Host, call.Recv, (b.rank+have)%n, elem.Uint64, device.HostMemory(elem.Bytes(hashes[have:have+more]))),
			b.post(ctx, device.Host, call.Send, (b.rank+n-have)%n, elem.Uint64, device.HostMemory(elem.Bytes(hashes[:more]))),
		); err != nil {
			return nil, err
		}
	}
	worldRank := func(member int) int { return b.port.Info().Members[b.members[member]].World }
	if d := vote.Count(slices.Concat(hashes[n-b.rank:], hashes[:n-b.rank]), worldRank); d != nil {
		return d.Blamed, nil
	}
	return nil, nil
}

func (b *bridge) allToAll(ctx context.Context, s device.Space, spec call.Spec, dst, src device.Memory) error {
	var requests []*async.Request
	size := spec.Type.Size()
	postAll := func(verb call.Verb, blocks call.Blocks, buffer device.Memory) {
		for i := range b.members {
			// Each rank starts at its neighbour, so that not all turn to one peer at once.
			if peer := (b.rank + i) % len(b.members); blocks.Counts[peer] > 0 {
				block := buffer.Slice(blocks.Offsets[peer]*size, blocks.Counts[peer]*size)
				requests = append(requests, b.post(ctx, s, verb, peer, spec.Type, block))
			}
		}
	}
	postAll(call.Recv, spec.Recv, dst)
	postAll(call.Send, spec.Send, src)
	return async.WaitAll(requests...)
}

func (b *bridge) post(ctx context.Context, s device.Space, verb call.Verb, peer int, t elem.Type, buffer device.Memory) *async.Request {
	spec := call.Spec{Verb: verb, Name: b.name, Type: t, Root: b.members[peer], Tag: bridgeTag, Uncounted: true}
	message := device.NewCall(s, spec, buffer, device.Memory{})
	if verb == call.Send {
		message = device.NewCall(s, spec, device.Memory{}, buffer)
	}
	if s == device.Host {
		return b.port.Start(ctx, &message.Spec, nil)
	}
	return startOnFork(ctx, s, b.port, spec, func(fork device.Space) error { return fork.Run(ctx, b.port, message, nil) })
}
