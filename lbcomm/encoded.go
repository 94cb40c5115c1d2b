package lbcomm

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/codec"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// An encodedCall is a collective on values that are not numbers. It takes one
// slot in the communicator's order for two steps: the lengths of the encodings,
// unless the type fixes them, and then their bytes. Encoding and decoding are part
// of the call, so its deadline bounds them and a marshaler's panic fails it.
// A Send or Recv uses only its encoding and decoding.
//
// It knows the values only by their encodings, so that it is not compiled again for each type.
type encodedCall struct {
	ctx    context.Context
	comm   *engine.Comm
	nested call.Runner
	spec   call.Spec
	size   int // of every encoding, if fixed
	fixed  bool

	out     []byte  // the encodings of this rank's values, end to end
	lengths []int64 // one for each of those
}

// runEncoded encodes this rank's values, and lets body do the rest of the call.
func runEncoded[V any](ctx context.Context, c *engine.Comm, spec call.Spec, values []V, body func(*encodedCall, *codec.Codec[V]) error) error {
	core := (*comm.Comm)(c)
	forV, err := codec.For[V]()
	if err != nil {
		return core.Refuse(spec, err)
	}
	spec.Detail = forV.Signature()
	return core.Exclusive(ctx, spec, func(ctx context.Context, nested call.Runner) error {
		e := &encodedCall{ctx: ctx, comm: c, nested: nested, spec: spec}
		e.size, e.fixed = forV.FixedSize()
		if err := encode(e, forV, values); err != nil {
			return err
		}
		return body(e, forV)
	})
}

func encode[V any](e *encodedCall, forV *codec.Codec[V], values []V) (err error) {
	for i := range values {
		start := len(e.out)
		if e.out, err = forV.Append(e.out, &values[i], e.stopEncoding); err != nil {
			return e.codecError("encoding", e.stopEncoding, err)
		}
		e.lengths = append(e.lengths, int64(len(e.out)-start))
	}
	return nil
}

func decode[V any](e *encodedCall, forV *codec.Codec[V], data []byte) (V, error) {
	v, err := forV.Decode(data, e.stopDecoding)
	if err != nil {
		return v, e.codecError("decoding", e.stopDecoding, err)
	}
	return v, nil
}

func (e *encodedCall) stopEncoding() error {
	if e.comm.Context().Err() != nil {
		return e.comm.Err()
	}
	return e.ctx.Err()
}

// stopDecoding lets a rank that has all its bytes finish, even if a peer fails meanwhile.
func (e *encodedCall) stopDecoding() error {
	if err := e.stopEncoding(); errors.Is(err, context.DeadlineExceeded) || errors.Is(err, engine.ErrClosed) {
		return err
	}
	return e.ctx.Err()
}

// codecError tells a value that was interrupted from one that is invalid.
func (e *encodedCall) codecError(activity string, stop codec.Stop, err error) error {
	if cause := stop(); cause != nil {
		return fmt.Errorf("%s the value: %w", activity, cause)
	}
	return fmt.Errorf("%w: %w", engine.ErrInvalid, err)
}

// expect returns the lengths of the count encodings that this rank is to hold,
// and room for them.
func (e *encodedCall) expect(count int) (lengths []int, room []byte, err error) {
	announced := make([]int64, count)
	if e.fixed {
		for i := range announced {
			announced[i] = int64(e.size)
		}
	} else {
		step := call.Spec{Verb: e.spec.Verb, Type: elem.Int64, Root: e.spec.Root, Dst: elem.Bytes(announced)}
		if step.Verb == call.Broadcast {
			copy(announced, e.lengths)
		} else {
			step.Src = elem.Bytes(e.lengths)
		}
		if _, err := e.nested.Run(e.ctx, step); err != nil {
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
func (e *encodedCall) exchange(count int, data call.Spec) (in [][]byte, err error) {
	lengths, room, err := e.expect(count)
	if err != nil {
		return nil, err
	}
	data.Type, data.Root, data.Dst = elem.Uint8, e.spec.Root, room
	if data.Verb == call.GatherV || data.Verb == call.AllGatherV {
		data.Recv.Counts = lengths
	}
	for _, n := range lengths {
		in, room = append(in, room[:n]), room[n:]
	}
	_, err = e.nested.Run(e.ctx, data)
	return in, err
}

func (e *encodedCall) count(sent, received int) {
	(*comm.Comm)(e.comm).Count(e.spec, int64(sent), int64(received))
}

// broadcastEncoded returns root's v on the other ranks.
func broadcastEncoded[V any](ctx context.Context, c *engine.Comm, spec call.Spec, v V) (got V, err error) {
	var mine []V
	if c.Rank() == spec.Root {
		mine = []V{v}
	}
	err = runEncoded(ctx, c, spec, mine, func(e *encodedCall, forV *codec.Codec[V]) error {
		in, err := e.exchange(1, call.Spec{Verb: call.Broadcast})
		if err != nil {
			return err
		}
		if mine != nil {
			e.count(len(e.out), 0)
		} else if got, err = decode(e, forV, in[0]); err == nil {
			e.count(0, len(in[0]))
		}
		return err
	})
	return got, err
}

func gatherEncoded[V any](ctx context.Context, c *engine.Comm, spec call.Spec, v V) ([]V, error) {
	var all []V
	if receives(c, spec) {
		all = make([]V, c.Size())
	}
	err := runEncoded(ctx, c, spec, []V{v}, func(e *encodedCall, forV *codec.Codec[V]) error {
		data, sent := call.Spec{Verb: call.AllGatherV, Src: e.out}, len(e.out)
		if spec.Verb == call.Gather {
			data.Verb = call.GatherV
			if all != nil {
				sent = 0
			}
		}
		in, err := e.exchange(len(all), data)
		if err != nil {
			return err
		}
		received := 0
		for rank, encoding := range in {
			if all[rank], err = decode(e, forV, encoding); err != nil {
				return err
			}
			if rank != c.Rank() {
				received += len(encoding)
			}
		}
		e.count(sent, received)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// scatterEncoded takes vs on the root only.
func scatterEncoded[V any](ctx context.Context, c *engine.Comm, spec call.Spec, vs []V) (got V, err error) {
	err = runEncoded(ctx, c, spec, vs, func(e *encodedCall, forV *codec.Codec[V]) error {
		data := call.Spec{Verb: call.ScatterV, Src: e.out}
		for _, n := range e.lengths {
			data.Send.Counts = append(data.Send.Counts, int(n))
		}
		in, err := e.exchange(1, data)
		if err != nil {
			return err
		}
		if got, err = decode(e, forV, in[0]); err != nil {
			return err
		}
		if vs != nil {
			e.count(len(e.out)-len(in[0]), 0)
		} else {
			e.count(0, len(in[0]))
		}
		return nil
	})
	return got, err
}
