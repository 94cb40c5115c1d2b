package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
)

// split splits with tied, negative and extreme keys, and then splits the parts.
func (s Suite) split(ctx context.Context, c *engine.Comm, seed uint64) error {
	for round := range uint64(3) {
		if err := s.splitDown(ctx, c, seed+round, 2); err != nil {
			return err
		}
	}
	none, err := c.Split(ctx, engine.NoColor, 0)
	return errors.Join(err, expectEqual("the communicator of NoColor", none, nil))
}

func (s Suite) splitDown(ctx context.Context, c *engine.Comm, seed uint64, depth int) error {
	choose := chooser(seed)
	colors, keys := make([]int, c.Size()), make([]int, c.Size())
	for rank := range colors {
		colors[rank] = oneOf(choose, 0, 0, 0, math.MaxInt, math.MaxInt, engine.NoColor)
		keys[rank] = oneOf(choose, 0, 0, 1, -1, math.MinInt, math.MaxInt)
	}
	color := colors[c.Rank()]
	part, err := c.Split(ctx, color, keys[c.Rank()])
	if err != nil || color == engine.NoColor {
		return errors.Join(err, expectEqual("the communicator of NoColor", part, nil))
	}
	defer part.Close()

	var members []int
	for rank := range colors {
		if colors[rank] == color {
			members = append(members, rank)
		}
	}
	slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(keys[a], keys[b]) })
	if err := expectMembers(ctx, part, c, members); err != nil {
		return fmt.Errorf("after a split with colors %v and keys %v: %w", colors, keys, err)
	}
	if err := s.trySome(ctx, part, seed); err != nil || depth == 1 {
		return err
	}
	return s.splitDown(ctx, part, ^seed, depth-1)
}

// expectMembers checks that c consists of these ranks of parent, in this order.
func expectMembers(ctx context.Context, c, parent *engine.Comm, members []int) error {
	if err := errors.Join(
		expectEqual("Size", c.Size(), len(members)),
		expectEqual("Rank", c.Rank(), slices.Index(members, parent.Rank())),
		expectEqual("SameNode of oneself", c.SameNode(c.Rank()), true),
	); err != nil {
		return err
	}
	answered := make([]int, c.Size())
	errs := []error{engine.AllGather(ctx, c, answered, []int{parent.Rank()})}
	for rank, member := range members {
		errs = append(errs,
			expectEqual(fmt.Sprint("the member at rank ", rank), answered[rank], member),
			expectEqual(fmt.Sprint("WorldRank of ", rank), c.WorldRank(rank), parent.WorldRank(member)),
			expectEqual(fmt.Sprint("SameNode of ", rank), c.SameNode(rank), parent.SameNode(member)))
	}
	return errors.Join(errs...)
}

// trySome shows that a communicator works.
func (s Suite) trySome(ctx context.Context, c *engine.Comm, seed uint64) error {
	choose := chooser(seed)
	sum := Case{verb: call.AllReduce, typ: float32Type, op: engine.Sum, count: 73, seed: seed}
	return s.Try(ctx, c, sum, Draw(choose, c.Size(), 64<<10), Draw(choose, c.Size(), 64<<10))
}

// goroutines makes blocking calls from several at once: collectives on a Dup
// each, and messages with a tag each on c.
func (s Suite) goroutines(ctx context.Context, c *engine.Comm, seed uint64) error {
	previous, next := neighbours(c)
	var workers []*async.Request
	for tag := range 4 {
		dup, err := c.Dup(ctx)
		if err != nil {
			return errors.Join(err, async.WaitAll(workers...))
		}
		workers = append(workers, async.Go(func() error {
			defer dup.Close()
			for serial, count := range []int{1, large, 73} {
				send := post(ctx, c, next, tag, count, serial)
				if err := errors.Join(s.trySome(ctx, dup, seed+uint64(3*tag+serial)),
					receive(ctx, c, previous, tag, engine.Status{Source: previous, Tag: tag, Count: count}, serial), send.Wait()); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	return async.WaitAll(workers...)
}

// lifetimes closes a parent before its child.
func (s Suite) lifetimes(ctx context.Context, c *engine.Comm, seed uint64) error {
	parent, err := c.Dup(ctx)
	if err != nil {
		return err
	}
	defer parent.Close()
	child, err := parent.Dup(ctx)
	if err != nil {
		return err
	}
	defer child.Close()

	everyone := make([]int, c.Size())
	for rank := range everyone {
		everyone[rank] = rank
	}
	if err := errors.Join(parent.Close(), parent.Close(), expectMembers(ctx, child, c, everyone), s.trySome(ctx, child, seed)); err != nil {
		return err
	}
	_, dupErr := parent.Dup(ctx)
	return errors.Join(
		expectError(parent.Barrier(ctx), engine.ErrClosed),
		expectError(parent.IBarrier(ctx).Wait(), engine.ErrClosed),
		expectError(engine.Send(ctx, parent, everyone, 0, 0), engine.ErrClosed),
		expectError(dupErr, engine.ErrClosed))
}

func (s Suite) options(ctx context.Context, c *engine.Comm, seed uint64) error {
	if err := onDup(ctx, c, func(dup *engine.Comm) error {
		return expectError(engine.Broadcast(ctx, dup, []int{0}, -1), engine.ErrInvalid, "gradients")
	}, engine.WithName("gradients")); err != nil {
		return fmt.Errorf("WithName: %w", err)
	}

	if err := onDup(ctx, c, func(dup *engine.Comm) error {
		_, err := engine.Recv(ctx, dup, []int{0}, c.Rank(), 0)
		return errors.Join(ctx.Err(), expectError(err, context.DeadlineExceeded))
	}, engine.WithTimeout(time.Millisecond)); err != nil {
		return fmt.Errorf("WithTimeout: %w", err)
	}

	if err := onDup(ctx, c, func(dup *engine.Comm) error {
		err := s.trySome(ctx, dup, seed)
		used := map[string]bool{}
		for route, traffic := range dup.Stats().Wire {
			if traffic.BytesSent > 0 && route.Peer != c.WorldRank(c.Rank()) {
				used[route.Transport] = true
			}
		}
		return errors.Join(err, expectEqual("the use of tcp", used["tcp"], c.Size() > 1), expectEqual("the use of shm", used["shm"], false))
	}, engine.WithTransport("tcp")); err != nil {
		return fmt.Errorf("WithTransport: %w", err)
	}
	return nil
}
