package trainer

import (
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/internal/vote"
)

// describe returns what ranks must agree on about a list of matrices.
func describe[T Float](matrices []*matrix.Dense[T]) vote.Terms {
	t := vote.Terms{Facts: []string{fmt.Sprintf("%d matrices of %T", len(matrices), T(0))}}
	seen := map[*matrix.Dense[T]]int{}
	for i, m := range matrices {
		if m == nil {
			return vote.Terms{Problem: fmt.Sprintf("matrix %d is nil", i)}
		}
		if first, twice := seen[m]; twice {
			return vote.Terms{Problem: fmt.Sprintf("matrix %d is listed again as %d", first, i)}
		}
		seen[m] = i
		rows, cols := m.Dims()
		where := ""
		if m.Stream() != nil {
			where = " on a device"
		}
		t.Facts = append(t.Facts, fmt.Sprintf("matrix %d of %d×%d%s", i, rows, cols, where))
	}
	return t
}

func invalid(op, format string, args ...any) *engine.OpError {
	return &engine.OpError{Op: op, Err: fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))}
}
