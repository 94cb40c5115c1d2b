package matrix

import (
	"context"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/dist"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Gather returns a copy of every rank's m to the root, in rank order, and nil to
// the others. The shapes may differ. If the root's m is on a device, so are the
// copies, and the caller frees each.
func Gather[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], root int) ([]*Dense[T], error) {
	on := (*comm.Comm)(c)
	spec := call.Spec{Verb: call.Gather, Type: elem.TypeOf[T](), Root: root}
	mine, err := locate(m)
	if err != nil {
		return nil, on.Refuse(spec, err)
	}
	spec.Detail = "matrices " + dist.PlaceOf(mine.space)

	var parts []*Dense[T]
	err = dist.Steps(func(ctx context.Context, s device.Space, step dist.Step) (err error) {
		var shapes []shape
		if c.Rank() == root {
			shapes = make([]shape, c.Size())
		}
		own := []shape{{int64(mine.Rows), int64(mine.Cols)}}
		if err := step.Run(ctx, device.Host, call.Spec{Verb: call.Gather, Type: elem.Int64, Root: root},
			device.HostMemory(elem.Bytes(shapes)), device.HostMemory(elem.Bytes(own))); err != nil {
			return err
		}

		elements := call.Spec{Verb: call.GatherV, Type: spec.Type, Root: root}
		total := 0
		for _, each := range shapes {
			elements.Recv.Counts = append(elements.Recv.Counts, int(each.rows*each.cols))
			total += int(each.rows * each.cols)
		}
		all, err := device.Alloc(s, total*spec.Type.Size())
		if err != nil {
			return err
		}
		defer device.Free(s, all, &err)
		err = mine.withPacked(true, false, func(packed device.Memory) error { return step.Run(ctx, s, elements, all, packed) })
		switch {
		case err != nil:
		case c.Rank() != root:
			on.Count(spec, int64(mine.PackedLen()), 0)
		default:
			on.Count(spec, 0, int64(all.Len-mine.PackedLen()))
			parts, err = separate[T](m.Local().Stream(), all, shapes)
		}
		return err
	}).Run(ctx, on, mine.space, spec)
	if err != nil {
		for _, part := range parts {
			_ = part.Free() // the call's failure says more
		}
		return nil, err
	}
	return parts, nil
}

type shape struct{ rows, cols int64 }

// separate copies the matrices packed in all to new ones, which can be freed one
// by one. It returns those that it made, even with an error.
func separate[T engine.Number](s Stream, all device.Memory, shapes []shape) ([]*Dense[T], error) {
	parts := make([]*Dense[T], 0, len(shapes))
	for _, each := range shapes {
		part, err := NewDenseOn[T](s, int(each.rows), int(each.cols))
		if err != nil {
			return parts, err
		}
		parts = append(parts, part)
		to, err := locate(part)
		if err == nil && !to.Empty() {
			err = to.space.Copy(to.View, device.Packed(all, to.Type, to.Rows, to.Cols))
		}
		if err != nil {
			return parts, err
		}
		all = all.Slice(to.Len, all.Len-to.Len)
	}
	return parts, nil
}
