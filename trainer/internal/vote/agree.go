package vote

import (
	"context"
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// Terms are what one rank brings to a collective.
type Terms struct {
	Facts   []string // which all ranks must share
	Problem string   // why this rank's arguments are invalid, if they are
}

// Agree gives all ranks of c one verdict on their terms, and leaves c sound.
func Agree(ctx context.Context, c *engine.Comm, op string, mine Terms) error {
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
			return &engine.OpError{Op: op, Comm: c.Name(), Ranks: []int{c.WorldRank(rank)},
				Err: fmt.Errorf("%w: on rank %d, %s", engine.ErrInvalid, c.WorldRank(rank), t.Problem)}
		}
		digests[rank] = t.digest()
	}
	odd, usual := Minority(digests)
	theirs, common := firstDifference(all[odd[0]].Facts, all[usual].Facts)
	for i, rank := range odd {
		odd[i] = c.WorldRank(rank)
	}
	return &engine.OpError{Op: op, Comm: c.Name(), Ranks: odd,
		Err: fmt.Errorf("%w: rank %d passed %s, rank %d passed %s", engine.ErrMismatch, odd[0], theirs, c.WorldRank(usual), common)}
}

func (t Terms) digest() uint64 {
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
