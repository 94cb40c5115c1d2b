package accord

import (
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// Terms are what one rank brings to a collective.
type Terms struct {
	Facts   []string // which all ranks must share
	Problem string   // why this rank's arguments are invalid, if they are
}

// Matrices returns what ranks must agree on about the argument with the given name.
func Matrices[T engine.Number](name string, matrices []*matrix.Dense[T]) Terms {
	t := Terms{Facts: []string{fmt.Sprintf("%d matrices of %T", len(matrices), *new(T))}}
	seen := map[*matrix.Dense[T]]int{}
	for i, m := range matrices {
		if m == nil {
			return Terms{Problem: fmt.Sprintf("%s[%d] is nil", name, i)}
		}
		if first, twice := seen[m]; twice {
			return Terms{Problem: fmt.Sprintf("%s[%d] is listed again as %[1]s[%[3]d]", name, first, i)}
		}
		seen[m] = i
		rows, cols := m.Dims()
		where := ""
		if m.Stream() != nil {
			where = " on a device"
		}
		t.Facts = append(t.Facts, fmt.Sprintf("%s[%d] of %d×%d%s", name, i, rows, cols, where))
	}
	return t
}

// invalidDigest is that of Terms with a Problem, and of no others.
const invalidDigest = 0

func (t Terms) digest() uint64 {
	if t.Problem != "" {
		return invalidDigest
	}
	hash := fnv.New64a()
	fmt.Fprint(hash, strings.Join(t.Facts, "\n"))
	return max(hash.Sum64(), invalidDigest+1)
}
