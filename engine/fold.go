package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// foldPiece is the most bytes that AllReduceFunc folds at a time, unless one record is longer.
const foldPiece = 256 << 10

// AllReduceFunc is AllReduce with the program's own operator, on records of width elements.
// f folds next into acc. The two are equally long, and hold any number of whole records.
// f must be associative but need not be commutative, since acc is always of lower ranks.
// With Config.Reproducible, the result is that of the plain loop over ranks 0…n−1.
//
// f runs on the calling goroutine, and on some ranks not at all. It must not keep its
// arguments, or make a collective on c. If it panics, the other ranks get ErrAborted.
func AllReduceFunc[T Number](ctx context.Context, c *Comm, dst, src []T, width int, f func(acc, next []T)) error {
	core, typ := c.core(), elem.TypeOf[T]()
	spec := call.Spec{Name: comm.FoldOp, Detail: fmt.Sprintf("%d %v in records of %d", len(src), typ, width)}
	if err := checkRecords(len(dst), len(src), width); err != nil {
		return core.Refuse(spec, err)
	}
	if f == nil {
		return core.Refuse(spec, errors.New("f is nil"))
	}
	return core.Exclusive(ctx, spec, func(ctx context.Context, nested call.Runner) error {
		copy(dst, src)
		folder, step := core.NewFolder(nested), max(1, foldPiece/typ.Size()/width)*width
		// An empty call has one piece too, in which the ranks compare their signatures.
		for start := 0; start == 0 || start < len(dst); start += step {
			end := start + min(step, len(dst)-start)
			acc := dst[start:end:end]
			err := folder.Fold(ctx, comm.Accumulator{
				Size:  len(acc) * typ.Size(),
				Bytes: func() ([]byte, error) { return elem.Bytes(acc), nil },
				Add: func(next []byte) error {
					if len(acc) > 0 {
						f(acc, elem.Slice[T](next))
					}
					return nil
				},
			})
			if err != nil {
				return err
			}
		}
		if _, err := nested.Run(ctx, call.Spec{Verb: call.Broadcast, Type: typ, Dst: elem.Bytes(dst)}); err != nil {
			return err
		}
		bytes := int64(len(dst)) * int64(typ.Size())
		core.Count(spec, bytes, bytes*int64(c.Size()-1))
		return nil
	})
}

func checkRecords(dst, src, width int) error {
	switch {
	case width < 1:
		return fmt.Errorf("the width is %d, and must be at least 1", width)
	case src%width != 0:
		return fmt.Errorf("src has %d elements, and must hold whole records of %d", src, width)
	case dst != src:
		return fmt.Errorf("dst has %d elements, and must have the %d of src", dst, src)
	}
	return nil
}
