package trainer

import (
	"context"
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/internal/vote"
)

// terms are what one rank brings to a collective.
type terms struct {
	Facts   []string // which all ranks must share
	Problem string   // why this rank's arguments are invalid, if they are
}

func describe[T Float](matrices []*matrix.Dense[T]) terms {
	t := terms{Facts: []string{fmt.Sprintf("%d matrices of %T", len(matrices), T(0))}}
	seen := map[*matrix.Dense[T]]int{}
	for i, m := range matrices {
		if m == nil {
			return terms{Problem: fmt.Sprintf("matrix %d is nil", i)}
		}
		if first, twice := seen[m]; twice {
			return terms{Problem: fmt.Sprintf("matrix %d is listed again as %d", first, i)}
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

// agree gives all ranks of c one verdict on their terms, and leaves c sound.
func agree(ctx context.Context, c *engine.Comm, op string, mine terms) error {
	// Nearly always all is well, and a hash shows it.
	digest := mine.digest()
	bounds := []uint64{digest, ^digest}
	if err := engine.AllReduce(ctx, c, bounds, bounds, engine.Max); err != nil {
		return err
	}
	if bounds[0] == ^bounds[1] && mine.Problem == "" {
		return nil
	}
	all, err := lbcomm.AllGather(ctx, c, mine)
	if err != nil {
		return err
	}
	digests := make([]uint64, len(all))
	for rank, t := range all {
		if t.Problem != "" {
			refusal := invalid(op, "on rank %d, %s", c.WorldRank(rank), t.Problem)
			refusal.Ranks = []int{c.WorldRank(rank)}
			return refusal
		}
		digests[rank] = t.digest()
	}
	odd, usual := vote.Minority(digests)
	theirs, common := firstDifference(all[odd[0]].Facts, all[usual].Facts)
	for i, rank := range odd {
		odd[i] = c.WorldRank(rank)
	}
	return &engine.OpError{Op: op, Comm: c.Name(), Ranks: odd,
		Err: fmt.Errorf("%w: rank %d passed %s, rank %d passed %s", engine.ErrMismatch, odd[0], theirs, c.WorldRank(usual), common)}
}

func (t terms) digest() uint64 {
	hash := fnv.New64a()
	fmt.Fprintln(hash, t.Problem, strings.Join(t.Facts, "\n"))
	return hash.Sum64()
}

func firstDifference(a, b []string) (string, string) {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return a[i], b[i]
		}
	}
	return "the arguments of one call", "those of another"
}

func invalid(op, format string, args ...any) *engine.OpError {
	return &engine.OpError{Op: op, Err: fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))}
}
