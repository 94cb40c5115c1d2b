package dist

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Redistribution returns the call that copies src to dst, whose local parts are in s. They
// have the same dimensions, and are one matrix or do not overlap.
func Redistribution(s device.Space, dst, src Matrix) *Call {
	sig := newSignature(RedistributeOp, s, src, dst)
	return newAssignment(&sig, s, dst, src, elem.NoOp)
}

// Transpose is a redistribution of srcᵀ, which does not overlap dst. Packing transposes the elements.
func Transpose(ctx context.Context, s device.Space, dst, src Matrix) error {
	sig := newSignature(TransposeOp, s, src, dst)
	return newAssignment(&sig, s, dst, src.transposed(), elem.NoOp).Run(ctx)
}

// Contract is a redistribution of the sum of partial's copies.
func Contract(ctx context.Context, s device.Space, dst, partial Matrix) error {
	sig := newSignature(ContractOp, s, partial, dst)
	if dst.Grid == partial.Grid && dst.distribution().isReplicated() && partial.distribution().isReplicated() {
		return dst.Grid.run(ctx, s, &sig, func(ctx context.Context, s device.Space, x exchanger) (traffic, error) {
			err := x.allReduce(ctx, s, elem.Sum, dst.Local, partial.Local)
			return x.traffic, err
		})
	}
	return newAssignment(&sig, s, dst, partial, elem.Sum).Run(ctx)
}

func newAssignment(sig *signature, s device.Space, dst, src Matrix, op elem.Op) *Call {
	c := newCall(sig, s, src, dst)
	from, to := c.operands[0], c.operands[1]
	c.work = func(ctx context.Context, s device.Space, x *exchanger) error { return x.assign(ctx, s, to, from, op) }
	return c
}

// assign sets dst to src, whose copies op combines unless it is NoOp.
func (x *exchanger) assign(ctx context.Context, s device.Space, dst, src operand, op elem.Op) error {
	if src.rows == 0 || src.cols == 0 {
		return nil
	}
	routes := newRoutes(dst.distribution, src.distribution, op != elem.NoOp && src.copies() > 1, x.rank, x.size)
	return x.move(ctx, s, transfer{routes: routes, to: dst.local, from: src.local, window: whole(src.rows, src.cols), op: op})
}
