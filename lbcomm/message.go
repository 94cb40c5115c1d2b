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
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Send sends v to a rank, as one message. It shares the tags and the order of
// [engine.Send], and like it may block until the message is received.
func Send[V any](ctx context.Context, c *engine.Comm, v V, to, tag int) error {
	spec := specFor[V](call.Send, to)
	spec.Tag = tag
	if !spec.Type.Valid() {
		return sendEncoded(ctx, c, spec, v)
	}
	_, err := runScalar(ctx, c, spec, v)
	return err
}

// Recv replaces *v, whole, by the value in the oldest message that matches from and tag,
// which may be [engine.AnySource] and [engine.AnyTag]. A message of another type is
// [engine.ErrMismatch]. The status has a Count of 1. After an error *v is unchanged.
func Recv[V any](ctx context.Context, c *engine.Comm, v *V, from, tag int) (engine.Status, error) {
	spec := specFor[V](call.Recv, from)
	spec.Tag = tag
	if v == nil {
		return engine.Status{}, (*comm.Comm)(c).Refuse(spec, errNilVariable)
	}
	receive := recvEncoded[V]
	if spec.Type.Valid() {
		receive = recvScalar[V]
	}
	got, status, err := receive(ctx, c, spec)
	if err != nil {
		return engine.Status{}, err
	}
	*v = got
	return engine.Status{Source: status.Source, Tag: status.Tag, Count: 1}, nil
}

func recvScalar[V any](ctx context.Context, c *engine.Comm, spec call.Spec) (got V, _ call.Status, _ error) {
	core, room := (*comm.Comm)(c), cells.Get().(*cell)
	defer cells.Put(room)
	spec.Dst = elem.Bytes(room[:])[:spec.Type.Size()]
	status, err := core.Run(ctx, spec)
	if err == nil && status.Count == 0 { // the engine lets a receive have room to spare
		me, other := c.WorldRank(c.Rank()), c.WorldRank(status.Source)
		f := fault.New(fault.Mismatch, []int{me, other}, "rank %d sent 0 %v with tag %d, and rank %d expects 1", other, spec.Type, status.Tag, me)
		err = core.Fail(spec.Operation(), f.On(c.Name()))
	}
	return elem.Slice[V](spec.Dst)[0], status, err
}

// newEncodedMessage is for a Send or Recv of a value that is no number.
func newEncodedMessage[V any](ctx context.Context, c *engine.Comm, spec call.Spec) (*encodedCall, *codec.Codec[V], error) {
	forV, err := codec.For[V]()
	if ctx == nil {
		err = fault.ErrNilContext
	}
	if err != nil {
		return nil, nil, (*comm.Comm)(c).Refuse(spec, err)
	}
	spec.Type, spec.Encoded, spec.Detail = elem.Uint8, true, forV.Signature()
	return &encodedCall{ctx: ctx, comm: c, spec: spec}, forV, nil
}

func sendEncoded[V any](ctx context.Context, c *engine.Comm, spec call.Spec, v V) error {
	e, forV, err := newEncodedMessage[V](ctx, c, spec)
	if err != nil {
		return err
	}
	core := (*comm.Comm)(c)
	e.spec.Src, err = forV.Append(nil, &v, e.stopEncoding)
	switch {
	case err == nil:
		_, err = core.Run(ctx, e.spec)
		return err
	case ctx.Err() != nil:
		return fault.Local(fault.KindOf(ctx.Err()), spec.Operation(), fmt.Errorf("encoding the value: %w", ctx.Err()))
	default:
		return core.Refuse(spec, err) // or, if that has failed, the communicator's error
	}
}

var errDecodingPanicked = errors.New("decoding the value panicked")

func recvEncoded[V any](ctx context.Context, c *engine.Comm, spec call.Spec) (got V, _ call.Status, err error) {
	e, forV, err := newEncodedMessage[V](ctx, c, spec)
	if err != nil {
		return got, call.Status{}, err
	}
	core := (*comm.Comm)(c)
	encoding, status, err := core.ReceiveValue(ctx, e.spec)
	if err != nil {
		return got, status, err
	}
	outcome := errDecodingPanicked
	defer func() {
		if outcome != nil { // the message is lost, though its sender takes it for delivered
			err = core.Fail(spec.Operation(), outcome)
		}
	}()
	got, outcome = decode(e, forV, encoding)
	return got, status, nil
}
