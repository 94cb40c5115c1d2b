package matrix

import (
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
)

// Propose describes a list of matrices for [engine.Comm.Agree]: their number, element
// type and shapes, and which are on a device. name is what errors call the list. The
// Proposal is Invalid if a matrix is nil, or is listed twice.
func Propose[T engine.Number](name string, ms []*Dense[T]) engine.Proposal {
	args := []string{fmt.Sprintf("%d matrices of %T", len(ms), *new(T))}
	seen := map[*Dense[T]]int{}
	for i, m := range ms {
		if m == nil {
			return engine.Proposal{Invalid: fmt.Errorf("%s[%d] is nil", name, i)}
		}
		if first, twice := seen[m]; twice {
			return engine.Proposal{Invalid: fmt.Errorf("%s[%d] is listed again as %[1]s[%[3]d]", name, first, i)}
		}
		seen[m] = i
		rows, cols := m.Dims()
		where := ""
		if m.Stream() != nil {
			where = " on a device"
		}
		args = append(args, fmt.Sprintf("%s[%d] of %d×%d%s", name, i, rows, cols, where))
	}
	return engine.Proposal{Args: args}
}
