package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// Allocations checks that no blocking call allocates once it is warm: the messages, and
// the collectives that only names, or else all. c has two ranks or more.
func Allocations(ctx context.Context, c *engine.Comm, seed uint64, only ...call.Verb) error {
	for _, count := range []int{2, 20_000} {
		for verb := range call.Send {
			if len(only) > 0 && !slices.Contains(only, verb) {
				continue
			}
			for _, where := range []placement{apart, inPlace} {
				k := Case{verb: verb, typ: float32Type, op: engine.Sum, placement: where, seed: seed}
				if where == inPlace && verb == call.AllToAllV {
					continue // it has no in-place form
				}
				if where == inPlace {
					k.typ, k.op, k.spacing = bfloat16Type, engine.Avg, shuffled
				}
				t := newTrial(c, k.sized(c.Size(), func() int { return count }), false)
				if err := expectNoAllocation(ctx, c, func() error { return t.call(ctx) }); err != nil {
					return t.blame(err)
				}
			}
		}

		previous, next := neighbours(c)
		in, out := make([]float32, count), make([]float32, count)
		if err := expectNoAllocation(ctx, c, func() error {
			_, err := engine.SendRecv(ctx, c, in, out, previous, 0, next, 0)
			return err
		}); err != nil {
			return fmt.Errorf("with SendRecv of %d elements: %w", count, err)
		}
		if err := expectNoAllocation(ctx, c, func() error { return passRound(ctx, c, out) }); err != nil {
			return fmt.Errorf("with Send, Probe and Recv of %d elements: %w", count, err)
		}
	}
	return nil
}

// passRound sends buf from rank 0 round the ring.
func passRound(ctx context.Context, c *engine.Comm, buf []float32) error {
	previous, next := neighbours(c)
	if c.Rank() == 0 {
		sendErr := engine.Send(ctx, c, buf, next, 0)
		_, recvErr := engine.Recv(ctx, c, buf, previous, 0)
		return errors.Join(sendErr, recvErr)
	}
	_, probeErr := c.Probe(ctx, previous, 0)
	_, recvErr := engine.Recv(ctx, c, buf, engine.AnySource, engine.AnyTag)
	return errors.Join(probeErr, recvErr, engine.Send(ctx, c, buf, next, 0))
}

func expectNoAllocation(ctx context.Context, c *engine.Comm, f func() error) (err error) {
	const warmUp, calls = 16, 128
	// The barrier keeps a rank that only sends from running ahead.
	once := func() { err = errors.Join(err, f(), c.Barrier(ctx)) }
	for range warmUp {
		once()
	}
	if names := testkit.Allocators(calls, once); err == nil && len(names) > 0 {
		return fmt.Errorf("every call allocates, in %v", names)
	}
	return err
}
