package runtime

import (
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/update"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

func (sp space) SumSquaresAll(ctx context.Context, sums []float64, views []device.View) error {
	return sp.sumProducts(ctx, sums, views, nil)
}

func (sp space) Dot(ctx context.Context, a, b device.View) (float64, error) {
	sums := []float64{0}
	err := sp.sumProducts(ctx, sums, []device.View{a}, []device.View{b})
	return sums[0], err
}

// sumProducts multiplies each view by its factor, or by itself if there are none. It adds up
// the blocks' sums on the host, which waits for the result anyway.
func (sp space) sumProducts(ctx context.Context, sums []float64, views, factors []device.View) (err error) {
	if len(views) == 0 {
		return nil
	}
	n := 0
	for _, v := range views {
		n += update.PartialSums(v)
	}
	partial := make([]float64, n)
	room, err := sp.Alloc(n * elem.Float64.Size())
	if err != nil {
		return err
	}
	defer device.Free(sp, room, &err)

	// This is a copy, since the launch may wait in the queue.
	held := slices.Concat([]device.View{device.Packed(room, elem.Float64, 1, n)}, views, factors)
	left, right := held[1:][:len(views)], held[1+len(views):]
	if err := sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.Update.SumProducts(room.Addr, left, right, s) }, held...); err != nil {
		return err
	}
	if err := sp.Download(ctx, elem.Bytes(partial), room); err != nil {
		return err
	}
	for i, v := range views {
		sums[i] = 0
		for range update.PartialSums(v) {
			sums[i], partial = sums[i]+partial[0], partial[1:]
		}
	}
	return nil
}

func (sp space) UpdateAll(rule vector.Rule, k vector.Coefficients[float64], weights []device.Weights) error {
	if len(weights) == 0 {
		return nil
	}
	weights = slices.Clone(weights) // the launch may wait in the queue
	held := make([]device.View, 0, len(weights)*(2+rule.States()))
	for _, w := range weights {
		held = append(held, w.Value, w.Grad)
		for _, state := range w.State[:rule.States()] {
			held = append(held, device.Packed(state, w.Value.Type, w.Value.Rows, w.Value.Cols))
		}
	}
	return sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.Update.UpdateAll(rule, k, weights, s) }, held...)
}
