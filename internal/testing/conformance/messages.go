package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// large is more elements than an implementation would send before the receiver asks.
const large = 100_003

// message returns the content of the message that status describes. Messages
// that are otherwise alike differ by their serial number.
func message(status engine.Status, serial int) []int32 {
	row := make([]int32, min(status.Count, period))
	for i := range row {
		row[i] = int32(((serial*31+status.Tag)*31+status.Source)*period + i)
	}
	content := make([]int32, status.Count)
	repeat(elem.Bytes(content), elem.Bytes(row), 0)
	return content
}

// post starts to send a message.
func post(ctx context.Context, c *engine.Comm, to, tag, count, serial int) *async.Request {
	return engine.ISend(ctx, c, message(engine.Status{Source: c.Rank(), Tag: tag, Count: count}, serial), to, tag)
}

// inbox is a misaligned receive buffer between guards.
type inbox struct{ arena, buf []int32 }

const inboxMargin = guardBytes/4 + 1

func newInbox(capacity int) inbox {
	arena := make([]int32, capacity+2*inboxMargin)
	repeat(elem.Bytes(arena), guardPattern, 0)
	return inbox{arena, arena[inboxMargin:][:capacity]}
}

// expect checks a receive's status and content, and that nothing else has changed.
func (in inbox) expect(got, want engine.Status, serial int) error {
	if got != want {
		return expectEqual("the status", got, want)
	}
	expected := newInbox(len(in.buf))
	copy(expected.buf, message(want, serial))
	if at := firstDifference(elem.Bytes(in.arena), elem.Bytes(expected.arena)); at >= 0 {
		what := fmt.Sprintf("element %d of the buffer for message %d, %+v,", at/4-inboxMargin, serial, want)
		return expectEqual(what, in.arena[at/4], expected.arena[at/4])
	}
	return nil
}

// receive receives with a buffer that is a little too long, and checks the message.
func receive(ctx context.Context, c *engine.Comm, from, tag int, want engine.Status, serial int) error {
	in := newInbox(want.Count + serial%3)
	got, err := engine.Recv(ctx, c, in.buf, from, tag)
	if err != nil {
		return err
	}
	return in.expect(got, want, serial)
}

// messageSizes passes messages round a ring, by each pair of calls.
func messageSizes(ctx context.Context, c *engine.Comm, _ uint64) error {
	previous, next := neighbours(c)
	for tag, count := range []int{0, 1, 73, 4<<10 + 1, 16<<10 - 1, 64<<10 + 1, 512<<10 + 1} {
		out := message(engine.Status{Source: c.Rank(), Tag: tag, Count: count}, 0)
		want := engine.Status{Source: previous, Tag: tag, Count: count}

		in := newInbox(count)
		got, err := engine.SendRecv(ctx, c, in.buf, out, previous, tag, next, tag)
		if err := errors.Join(err, in.expect(got, want, 0)); err != nil {
			return fmt.Errorf("with SendRecv: %w", err)
		}

		before, bytes := c.Stats(), int64(4*count*min(c.Size()-1, 1))
		in = newInbox(count + 2)
		request := engine.IRecv(ctx, c, in.buf, previous, tag, &got)
		if err := errors.Join(engine.Send(ctx, c, out, next, tag), request.Wait()); err != nil {
			return err
		}
		if err := errors.Join(in.expect(got, want, 0),
			expectCounters(c, before.Add(counted(call.Send, bytes, 0)).Add(counted(call.Recv, 0, bytes)))); err != nil {
			return fmt.Errorf("with Send and IRecv: %w", err)
		}
	}

	want := engine.Status{Source: previous, Count: large}
	in := newInbox(large)
	copy(in.buf, message(engine.Status{Source: c.Rank(), Count: large}, 0))
	got, err := engine.SendRecv(ctx, c, in.buf, in.buf, previous, 0, next, 0)
	if err := errors.Join(err, in.expect(got, want, 0)); err != nil {
		return fmt.Errorf("with SendRecv in place: %w", err)
	}
	return nil
}

// messageOrder sends a burst with one tag, in which no short message may overtake
// a long one. The receives start after all the sends, and then before them.
func messageOrder(ctx context.Context, c *engine.Comm, seed uint64) error {
	const tag = 7
	choose := chooser(seed)
	previous, next := neighbours(c)
	counts := make([]int, 200)
	for i := range counts {
		counts[i] = oneOf(choose, 0, 1, 14, 73, 1000)
		if i%80 == 0 {
			counts[i] = large
		}
	}
	burst := func() (sends []*async.Request) {
		for serial, count := range counts {
			sends = append(sends, post(ctx, c, next, tag, count, serial))
		}
		return sends
	}
	status := func(serial int) engine.Status {
		return engine.Status{Source: previous, Tag: tag, Count: counts[serial]}
	}

	requests := burst()
	if err := c.Barrier(ctx); err != nil {
		return err
	}
	for serial := range counts {
		if err := receive(ctx, c, previous, tag, status(serial), serial); err != nil {
			return err
		}
	}

	inboxes, got := make([]inbox, len(counts)), make([]engine.Status, len(counts))
	for serial, count := range counts {
		inboxes[serial] = newInbox(count)
		requests = append(requests, engine.IRecv(ctx, c, inboxes[serial].buf, previous, tag, &got[serial]))
	}
	if err := errors.Join(c.Barrier(ctx), async.WaitAll(append(requests, burst()...)...)); err != nil {
		return err
	}
	for serial, in := range inboxes {
		if err := in.expect(got[serial], status(serial), serial); err != nil {
			return err
		}
	}
	return nil
}

// messageMatching receives in the opposite order to the sends, by tag and by
// communicator, and probes for each message first.
func messageMatching(ctx context.Context, c *engine.Comm, _ uint64) error {
	return onDup(ctx, c, func(dup *engine.Comm) error {
		previous, next := neighbours(c)
		comms := []*engine.Comm{c, dup}
		messages := []engine.Status{{Tag: 0, Count: large}, {Tag: 1, Count: 0}, {Tag: 32767, Count: 73}, {Tag: 2, Count: large}, {Tag: 3, Count: 1}}
		var sends []*async.Request
		for serial, comm := range comms {
			for _, m := range messages {
				sends = append(sends, post(ctx, comm, next, m.Tag, m.Count, serial))
			}
		}
		for serial, comm := range slices.Backward(comms) {
			for _, want := range slices.Backward(messages) {
				want.Source = previous
				for range 2 {
					got, err := comm.Probe(ctx, previous, want.Tag)
					if err := errors.Join(err, expectEqual("Probe's status", got, want)); err != nil {
						return err
					}
				}
				if err := receive(ctx, comm, previous, want.Tag, want, serial); err != nil {
					return err
				}
			}
		}
		return async.WaitAll(sends...)
	})
}

func wildcards(ctx context.Context, c *engine.Comm, seed uint64) error {
	return onDup(ctx, c, func(dup *engine.Comm) error {
		if err := ignoreLibraryTraffic(ctx, dup, seed); err != nil {
			return err
		}
		return gatherByWildcards(ctx, dup, chooser(seed)(c.Size()))
	})
}

// ignoreLibraryTraffic keeps a receive for anything open during collectives, and
// then cancels it, which must do no harm.
func ignoreLibraryTraffic(ctx context.Context, c *engine.Comm, seed uint64) error {
	cancellable, cancel := context.WithCancel(ctx)
	defer cancel()
	request := engine.IRecv(cancellable, c, make([]int32, large), engine.AnySource, engine.AnyTag, nil)
	if err := errors.Join(Suite{}.trySome(ctx, c, seed), onDup(ctx, c, func(*engine.Comm) error { return nil })); err != nil {
		return err
	}
	cancel()
	return errors.Join(expectError(request.Wait(), context.Canceled), c.Err(), c.Barrier(ctx))
}

// gatherByWildcards has every rank send to root, which takes what comes.
func gatherByWildcards(ctx context.Context, c *engine.Comm, root int) error {
	counts := []int{5, large, 0} // by tag
	var sends []*async.Request
	for tag, count := range counts {
		sends = append(sends, post(ctx, c, root, tag, count, 0))
	}
	nextTag := make([]int, c.Size())
	for i := 0; c.Rank() == root && i < c.Size()*len(counts); i++ {
		in := newInbox(large)
		var got engine.Status
		var err error
		if i%2 == 0 {
			got, err = engine.Recv(ctx, c, in.buf, engine.AnySource, engine.AnyTag)
		} else if got, err = c.Probe(ctx, engine.AnySource, engine.AnyTag); err == nil {
			err = engine.IRecv(ctx, c, in.buf[:got.Count], got.Source, got.Tag, nil).Wait()
		}
		if err != nil {
			return err
		}
		tag := nextTag[got.Source]
		nextTag[got.Source]++
		if err := in.expect(got, engine.Status{Source: got.Source, Tag: tag, Count: counts[tag%len(counts)]}, 0); err != nil {
			return err
		}
	}
	return async.WaitAll(sends...)
}

// selfMessages sends to oneself, which must neither wait for the receive nor count bytes.
func selfMessages(ctx context.Context, c *engine.Comm, _ uint64) error {
	for _, count := range []int{0, 1, large} {
		before, want := c.Stats(), engine.Status{Source: c.Rank(), Tag: 4, Count: count}
		out := message(want, 1)
		if err := engine.Send(ctx, c, out, c.Rank(), want.Tag); err != nil {
			return err
		}
		clear(out)
		if err := errors.Join(receive(ctx, c, c.Rank(), engine.AnyTag, want, 1),
			expectCounters(c, before.Add(counted(call.Send, 0, 0)).Add(counted(call.Recv, 0, 0)))); err != nil {
			return err
		}
	}
	return nil
}

// unfitMessages sends one element more than the receiver has room for, and then
// as many bytes of another type.
func unfitMessages(ctx context.Context, c *engine.Comm, _ uint64) error {
	return errors.Join(
		sendUnfit(ctx, c, make([]int32, 74), 73, "74", "73"),
		sendUnfit(ctx, c, make([]int32, large+1), large, strconv.Itoa(large+1), strconv.Itoa(large)),
		sendUnfit(ctx, c, make([]float32, 73), 73, "float32", " int32"))
}

func sendUnfit[T engine.Number](ctx context.Context, c *engine.Comm, out []T, capacity int, words ...string) error {
	return onDup(ctx, c, func(dup *engine.Comm) error {
		var send *async.Request
		if c.Rank() == c.Size()-1 {
			send = engine.ISend(ctx, dup, out, 0, 0)
		}
		if c.Rank() == 0 {
			in := newInbox(capacity)
			_, err := engine.Recv(ctx, dup, in.buf, c.Size()-1, 0)
			repeat(elem.Bytes(in.buf), guardPattern, 0) // only the guards are defined
			if err := errors.Join(expectError(err, engine.ErrMismatch, words...), in.expect(engine.Status{}, engine.Status{}, 0)); err != nil {
				return err
			}
		}
		if err := send.Wait(); err != nil { // a sender need not learn of it
			return expectError(err, engine.ErrMismatch)
		}
		return nil
	})
}
