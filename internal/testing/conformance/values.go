package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// A letter is a value that says where it comes from, and whose length follows from that.
type letter struct {
	From, Tag, Number int
	Text              string
}

func newLetter(from, tag, number int) letter {
	length := []int{0, 100 + from, 330_000 + tag, 9}[number] // the third takes the rendezvous protocol
	return letter{from, tag, number, strings.Repeat(string(rune('a'+from+tag)), length)}
}

// valueMessages has several goroutines of every rank send to rank 0, where several receive with wildcards.
func valueMessages(ctx context.Context, c *engine.Comm, _ uint64) error {
	const goroutines, letters = 3, 4
	return onDup(ctx, c, func(dup *engine.Comm) error {
		group, ctx := errgroup.WithContext(ctx)
		arrived := make(chan letter, c.Size()*goroutines*letters)
		for tag := range goroutines {
			group.Go(func() error {
				for number := range letters {
					if err := lbcomm.Send(ctx, dup, newLetter(c.Rank(), tag, number), 0, tag); err != nil {
						return err
					}
				}
				return nil
			})
			if c.Rank() == 0 {
				group.Go(func() error { return receiveLetters(ctx, dup, c.Size()*letters, arrived) })
			}
		}
		if err := group.Wait(); err != nil || c.Rank() != 0 {
			return err
		}
		close(arrived)
		distinct := map[letter]bool{}
		for l := range arrived {
			distinct[l] = true
		}
		return errors.Join(
			expectEqual("the number of different letters", len(distinct), cap(arrived)),
			expectEqual("the number of receives", dup.Stats().Ops["recv"].Calls, int64(cap(arrived))))
	})
}

func receiveLetters(ctx context.Context, c *engine.Comm, count int, arrived chan<- letter) error {
	next := map[engine.Status]int{}
	for range count {
		var got letter
		status, err := lbcomm.Recv(ctx, c, &got, engine.AnySource, engine.AnyTag)
		if err != nil {
			return err
		}
		if got != newLetter(status.Source, status.Tag, got.Number) || got.Number < next[status] || status.Count != 1 {
			return fmt.Errorf("letter %d of rank %d with tag %d is damaged or out of order, with the status %+v", got.Number, got.From, got.Tag, status)
		}
		next[status] = got.Number + 1
		arrived <- got
	}
	return nil
}

// unfitValues has the last rank send rank 0 something other than it expects.
func unfitValues(ctx context.Context, c *engine.Comm, _ uint64) error {
	type ends struct{ send, recv func(*engine.Comm) error }
	text := func(c *engine.Comm) error { return lbcomm.Send(ctx, c, "abc", 0, 0) }
	numbers := func(n int) func(*engine.Comm) error {
		return func(c *engine.Comm) error { return engine.Send(ctx, c, make([]uint8, n), 0, 0) }
	}
	for i, e := range []ends{
		{text, recvValue[[]byte](ctx)},
		{text, recvValue[uint8](ctx)},
		{numbers(8), recvValue[string](ctx)},
		{numbers(0), recvValue[uint8](ctx)},
		{func(c *engine.Comm) error { return lbcomm.Send(ctx, c, struct{}{}, 0, 0) }, recvValue[[0]int](ctx)},
		{text, func(c *engine.Comm) error {
			_, err := engine.Recv(ctx, c, make([]uint8, 100), engine.AnySource, 0)
			return err
		}},
	} {
		if err := onDup(ctx, c, func(dup *engine.Comm) error {
			var err error
			if c.Rank() == c.Size()-1 {
				err = e.send(dup)
			}
			if c.Rank() == 0 {
				err = e.recv(dup)
			} else if err == nil {
				err = dup.Barrier(ctx)
			}
			return expectError(err, engine.ErrMismatch)
		}); err != nil {
			return fmt.Errorf("in case %d: %w", i, err)
		}
	}
	return nil
}

func recvValue[V any](ctx context.Context) func(*engine.Comm) error {
	return func(c *engine.Comm) error {
		_, err := lbcomm.Recv(ctx, c, new(V), engine.AnySource, 0)
		return err
	}
}
