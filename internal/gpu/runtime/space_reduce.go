package runtime

import (
	"math"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

func (sp space) Fold(op elem.Op, terms device.View) error {
	first := terms.Slice(0, terms.Cols*terms.Type.Size())
	if !gpu.HasKernel(terms.Type, op) {
		// A column's result is written after all of that column has been read.
		return sp.Reduce(device.Reduction{Type: terms.Type, Op: op, Len: terms.Rows}, first, terms)
	}
	return sp.submit(func(c *gpu.Context, s driver.Stream) error {
		return c.CombineRows(terms.Type, op, driver.Ptr(first.Addr), driver.Ptr(first.Addr), first.Len, first.Len, terms.Rows, s)
	}, terms)
}

func (sp space) Reduce(r device.Reduction, partials device.Memory, src device.View) (err error) {
	plan := gpu.PlanReduction(r, src, math.MaxInt)
	if plan.Parts == 1 {
		return sp.reduce(plan, partials, src)
	}
	memory, err := sp.Alloc(plan.Parts * partials.Len)
	if err != nil {
		return err
	}
	defer device.Free(sp, memory, &err)
	if err := sp.reduce(plan, memory, src); err != nil {
		return err
	}
	partial, width := r.Partial()
	parts := device.Packed(memory, partial.Type, plan.Parts, src.Cols*width)
	return sp.reduce(gpu.PlanReduction(partial, parts, 1), partials, parts)
}

func (sp space) reduce(plan gpu.ReductionPlan, partials device.Memory, src device.View) error {
	return sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.Reduce(plan, partials, s) }, bytesOf(partials), src)
}

func (sp space) Average(r device.Reduction, dst device.View, sums device.Memory) error {
	return sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.Average(r, dst, sums, s) }, dst, bytesOf(sums))
}
