package lbcomm

import (
	"context"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// A cell has room for any number. Buffers that are passed to the engine escape to the
// heap, so a local variable would cost an allocation in each call.
type cell [1]complex128

var cells = sync.Pool{New: func() any { return new(cell) }}

// runScalar makes a call whose one-element buffers hold the number x, and
// returns what they hold afterwards. spec already has a gather's Dst and a scatter's Src.
func runScalar[V any](ctx context.Context, c *engine.Comm, spec call.Spec, x V) (V, error) {
	room := cells.Get().(*cell)
	defer cells.Put(room)
	buf := elem.Bytes(room[:])[:spec.Type.Size()]
	number := &elem.Slice[V](buf)[0]
	*number = x

	switch spec.Verb {
	case call.Broadcast, call.Scatter:
		spec.Dst = buf
	case call.Gather, call.AllGather, call.Send:
		spec.Src = buf
	default:
		spec.Dst, spec.Src = buf, buf
	}
	if _, err := (*comm.Comm)(c).Run(ctx, spec); err != nil {
		var zero V
		return zero, err
	}
	return *number, nil
}
