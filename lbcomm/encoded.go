package lbcomm

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/lbcomm/internal/codec"
)

// An encodedCall is a collective on values that are not numbers. It takes one
// place in the communicator's order for its two steps: the lengths of the
// encodings, unless the type fixes them, and then their bytes.
type encodedCall[V any] struct {
	port  call.Port
	spec  call.Spec
	codec *codec.Codec[V]

	out     []byte  // the encodings of this rank's values, end to end
	lengths []int64 // one for each of those
}

func newEncodedCall[V any](c *engine.Comm, spec call.Spec, values ...V) (*encodedCall[V], error) {
	e := &encodedCall[V]{port: call.Of(c), spec: spec}
	var err error
	if e.codec, err = codec.For[V](); err != nil {
		return nil, e.port.Refuse(spec, err)
	}
	e.spec.Detail = e.codec.Signature()
	for i := range values {
		start := len(e.out)
		if e.out, err = e.codec.Append(e.out, &values[i]); err != nil {
			return nil, e.port.Refuse(e.spec, err)
		}
		e.lengths = append(e.lengths, int64(len(e.out)-start))
	}
	return e, nil
}

// expect returns the lengths of the count encodings that this rank is to hold,
// and room for them.
func (e *encodedCall[V]) expect(ctx context.Context, inner call.Runner, count int) (lengths []int, room []byte, err error) {
	announced := make([]int64, count)
	if size, fixed := e.codec.FixedSize(); fixed {
		for i := range announced {
			announced[i] = int64(size)
		}
	} else {
		step := call.Spec{Verb: e.spec.Verb, Type: elem.Int64, Root: e.spec.Root, Dst: elem.Bytes(announced)}
		if step.Verb == call.Broadcast {
			copy(announced, e.lengths)
		} else {
			step.Src = elem.Bytes(e.lengths)
		}
		if _, err := inner.Run(ctx, step); err != nil {
			return nil, nil, err
		}
	}
	total := 0
	for _, n := range announced {
		if n < 0 || n > codec.MaxSize {
			return nil, nil, fmt.Errorf("%w: a peer announced a value of %d bytes; the limit is %d", engine.ErrInvalid, n, codec.MaxSize)
		}
		lengths = append(lengths, int(n))
		total += int(n)
	}
	if e.spec.Verb == call.Broadcast && e.lengths != nil {
		return lengths, e.out, nil
	}
	return lengths, make([]byte, total), nil
}

// exchange runs both steps, the second as described by data, and returns the
// count encodings that this rank then holds.
func (e *encodedCall[V]) exchange(ctx context.Context, count int, data call.Spec) (in [][]byte, err error) {
	data.Type, data.Root = elem.Uint8, e.spec.Root
	err = e.port.Compose(ctx, e.spec, func(ctx context.Context, inner call.Runner) error {
		lengths, room, err := e.expect(ctx, inner, count)
		if err != nil {
			return err
		}
		data.Dst = room
		if data.Verb == call.GatherV || data.Verb == call.AllGatherV {
			data.Recv.Counts = lengths
		}
		for _, n := range lengths {
			in, room = append(in, room[:n]), room[n:]
		}
		_, err = inner.Run(ctx, data)
		return err
	})
	return in, err
}

func (e *encodedCall[V]) decode(data []byte) (V, error) {
	v, err := e.codec.Decode(data)
	if err != nil {
		return v, e.port.Refuse(e.spec, err)
	}
	return v, nil
}

func (e *encodedCall[V]) count(sent, received int) {
	e.port.Count(e.spec, int64(sent), int64(received))
}

// broadcastEncoded returns root's v on the other ranks.
func broadcastEncoded[V any](ctx context.Context, c *engine.Comm, spec call.Spec, v V) (got V, err error) {
	var mine []V
	if c.Rank() == spec.Root {
		mine = []V{v}
	}
	e, err := newEncodedCall(c, spec, mine...)
	if err != nil {
		return got, err
	}
	in, err := e.exchange(ctx, 1, call.Spec{Verb: call.Broadcast})
	if err != nil {
		return got, err
	}
	if mine != nil {
		e.count(len(e.out), 0)
	} else if got, err = e.decode(in[0]); err == nil {
		e.count(0, len(in[0]))
	}
	return got, err
}

func gatherEncoded[V any](ctx context.Context, c *engine.Comm, spec call.Spec, v V) (all []V, err error) {
	e, err := newEncodedCall(c, spec, v)
	if err != nil {
		return nil, err
	}
	data, sent := call.Spec{Verb: call.AllGatherV, Src: e.out}, len(e.out)
	if receives(c, spec) {
		all = make([]V, c.Size())
	}
	if spec.Verb == call.Gather {
		data.Verb = call.GatherV
		if all != nil {
			sent = 0
		}
	}
	in, err := e.exchange(ctx, len(all), data)
	if err != nil {
		return nil, err
	}
	received := 0
	for rank, encoding := range in {
		if all[rank], err = e.decode(encoding); err != nil {
			return nil, err
		}
		if rank != c.Rank() {
			received += len(encoding)
		}
	}
	e.count(sent, received)
	return all, nil
}

// scatterEncoded takes vs on the root only.
func scatterEncoded[V any](ctx context.Context, c *engine.Comm, spec call.Spec, vs []V) (got V, err error) {
	e, err := newEncodedCall(c, spec, vs...)
	if err != nil {
		return got, err
	}
	data := call.Spec{Verb: call.ScatterV, Src: e.out}
	for _, n := range e.lengths {
		data.Send.Counts = append(data.Send.Counts, int(n))
	}
	in, err := e.exchange(ctx, 1, data)
	if err != nil {
		return got, err
	}
	if got, err = e.decode(in[0]); err != nil {
		return got, err
	}
	if vs != nil {
		e.count(len(e.out)-len(in[0]), 0)
	} else {
		e.count(0, len(in[0]))
	}
	return got, nil
}
