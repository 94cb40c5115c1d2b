package lbcomm

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
)

var errNilVariable = errors.New("v is nil; pass the address of a variable")

// Broadcast replaces *v on every other rank by a copy of root's, whole: nothing
// of the old value remains or is written to. After an error *v is unchanged.
func Broadcast[V any](ctx context.Context, c *engine.Comm, v *V, root int) (err error) {
	spec := specFor[V](call.Broadcast, root)
	if v == nil {
		return (*comm.Comm)(c).Refuse(spec, errNilVariable)
	}
	var got V
	if spec.Type.Valid() {
		got, err = runScalar(ctx, c, spec, *v)
	} else {
		got, err = broadcastEncoded(ctx, c, spec, *v)
	}
	if err == nil && c.Rank() != root {
		*v = got
	}
	return err
}

// Gather returns every rank's v, in rank order, on root, and nil elsewhere.
func Gather[V any](ctx context.Context, c *engine.Comm, v V, root int) ([]V, error) {
	return gather(ctx, c, specFor[V](call.Gather, root), v)
}

// AllGather returns every rank's v, in rank order.
func AllGather[V any](ctx context.Context, c *engine.Comm, v V) ([]V, error) {
	return gather(ctx, c, specFor[V](call.AllGather, 0), v)
}

// Scatter returns root's vs[i] on rank i. Only root's vs is read.
func Scatter[V any](ctx context.Context, c *engine.Comm, vs []V, root int) (V, error) {
	var zero V
	spec := specFor[V](call.Scatter, root)
	if c.Rank() != root {
		vs = nil
	} else if len(vs) != c.Size() {
		return zero, (*comm.Comm)(c).Refuse(spec, fmt.Errorf("the root passed %d values; it needs one for each of %d ranks", len(vs), c.Size()))
	}
	if !spec.Type.Valid() {
		return scatterEncoded(ctx, c, spec, vs)
	}
	spec.Src = elem.Bytes(vs)
	return runScalar(ctx, c, spec, zero)
}

// Reduce returns op over every rank's x on root, and zero elsewhere.
func Reduce[T engine.Number](ctx context.Context, c *engine.Comm, x T, op engine.Op, root int) (T, error) {
	spec := specFor[T](call.Reduce, root)
	spec.Op = elem.Op(op)
	result, err := runScalar(ctx, c, spec, x)
	if err != nil || c.Rank() != root {
		var zero T
		return zero, err
	}
	return result, nil
}

// AllReduce returns op over every rank's x.
func AllReduce[T engine.Number](ctx context.Context, c *engine.Comm, x T, op engine.Op) (T, error) {
	spec := specFor[T](call.AllReduce, 0)
	spec.Op = elem.Op(op)
	return runScalar(ctx, c, spec, x)
}

// specFor describes a call on values of type V. Its Type is valid for numbers only.
func specFor[V any](verb call.Verb, root int) call.Spec {
	return call.Spec{Verb: verb, Type: elem.TypeOf[V](), Root: root}
}

// receives reports whether this rank gets the result of a Gather or AllGather.
func receives(c *engine.Comm, spec call.Spec) bool {
	return spec.Verb == call.AllGather || c.Rank() == spec.Root
}

func gather[V any](ctx context.Context, c *engine.Comm, spec call.Spec, v V) (all []V, err error) {
	if !spec.Type.Valid() {
		return gatherEncoded(ctx, c, spec, v)
	}
	if receives(c, spec) {
		all = make([]V, c.Size())
		spec.Dst = elem.Bytes(all)
	}
	if _, err := runScalar(ctx, c, spec, v); err != nil {
		return nil, err
	}
	return all, nil
}
