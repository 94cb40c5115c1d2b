package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// sameBits reduces floats whose result depends on the order. Whichever order the
// engine takes, all ranks and a second call must get the same.
func sameBits(ctx context.Context, c *engine.Comm, seed uint64) error {
	choose := chooser(seed)
	for _, typ := range []*numberType{float32Type, float64Type, bfloat16Type} {
		for _, count := range []int{3, 1000, 70_001} {
			k := drawVerb(choose, call.AllReduce, c.Size())
			// Min and Max have a choice too: which NaN to return.
			k.typ, k.count, k.op = typ, count, oneOf(choose, typ.operators()...)
			if typ == float32Type {
				k.op = engine.Sum
			}
			first := newTrial(c, k, true)
			k.placement = (k.placement + 1) % placedByRank
			second := newTrial(c, k, true)
			if err := errors.Join(first.call(ctx), second.call(ctx)); err != nil {
				return first.blame(err)
			}
			if !bytes.Equal(first.args.Dst, second.args.Dst) {
				return first.blame(errors.New("a second call gave other bits"))
			}
			if err := expectSameEverywhere(ctx, c, first.args.Dst); err != nil {
				return first.blame(err)
			}
			if typ == float32Type {
				if err := first.expectAccurateSum(); err != nil {
					return first.blame(err)
				}
			}
		}
	}
	return nil
}

func expectSameEverywhere(ctx context.Context, c *engine.Comm, output []byte) error {
	sums := make([]uint32, c.Size())
	if err := engine.AllGather(ctx, c, sums, []uint32{crc32.ChecksumIEEE(output)}); err != nil {
		return err
	}
	if slices.Min(sums) != slices.Max(sums) {
		return fmt.Errorf("the ranks' outputs have the checksums %x", sums)
	}
	return nil
}

// expectAccurateSum applies the error bound that a float32 sum has in any order.
func (t *trial) expectAccurateSum() error {
	var sum, magnitude [period]float64
	for rank := range t.n {
		for i, x := range elem.Slice[float32](t.input(rank, t.count)) {
			sum[i] += float64(x)
			magnitude[i] += math.Abs(float64(x))
		}
	}
	for i, got := range elem.Slice[float32](t.args.Dst) {
		want, bound := sum[i%period], magnitude[i%period]*float64(t.n)*0x1p-24
		if !(math.Abs(float64(got)-want) <= bound) {
			return fmt.Errorf("dst[%d] is %g, want %g ± %g", i, got, want, bound)
		}
	}
	return nil
}

// halfAccuracy adds ones to a value from which a 16-bit sum could not move.
func halfAccuracy(ctx context.Context, c *engine.Comm, _ uint64) error {
	return errors.Join(addOnes(ctx, c, engine.ToBFloat16, 256), addOnes(ctx, c, engine.ToFloat16, 2048))
}

func addOnes[T engine.Float16 | engine.BFloat16](ctx context.Context, c *engine.Comm, round func(float32) T, large float32) error {
	own := float32(1)
	if c.Rank() == 0 {
		own = large
	}
	buf := slices.Repeat([]T{round(own)}, 4096)
	if err := engine.AllReduce(ctx, c, buf, buf, engine.Sum); err != nil {
		return err
	}
	for _, got := range buf {
		if err := expectEqual("the sum", got, round(large+float32(c.Size()-1))); err != nil {
			return err
		}
	}
	return nil
}
