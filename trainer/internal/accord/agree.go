// Package accord keeps the ranks of a collective of one mind: on whether its
// arguments are good, and on why it has failed.
package accord

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/vote"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// Agree gives all ranks of c one verdict on their terms, and leaves c sound.
func Agree(ctx context.Context, c *engine.Comm, op string, mine Terms) error {
	refusal, err := Compare(ctx, c, op, mine, 1)
	return cmp.Or(err, refusal)
}

// Compare is [Agree] where only ranks that are equal modulo period must share
// their Facts. err is a failure of c, which leaves no verdict.
func Compare(ctx context.Context, c *engine.Comm, op string, mine Terms, period int) (refusal, err error) {
	// Nearly always all is well, and hashes show it.
	digests := make([]uint64, c.Size())
	if _, err := (*comm.Comm)(c).Run(ctx, call.Spec{
		Verb: call.AllGather, Name: op, Type: elem.Uint64, Uncounted: true,
		Dst: elem.Bytes(digests), Src: elem.Bytes([]uint64{mine.digest()}),
	}); err != nil {
		return nil, err
	}
	faulty := slices.Index(digests, invalidDigest)
	d := dissent(c, digests, period)
	if faulty < 0 && d == nil {
		return nil, nil
	}

	all, err := lbcomm.AllGather(ctx, c, mine)
	if err != nil {
		return nil, err
	}
	if faulty >= 0 {
		return &engine.OpError{Op: op, Comm: c.Name(), Ranks: invalidRanks(c, digests),
			Err: fmt.Errorf("%w: on rank %d, %s", engine.ErrInvalid, c.WorldRank(faulty), all[faulty].Problem)}, nil
	}
	odd, usual := firstDifference(all[d.Odd].Facts, all[d.Usual].Facts)
	return &engine.OpError{Op: op, Comm: c.Name(), Ranks: d.Blamed,
		Err: fmt.Errorf("%w: rank %d passed %s, rank %d passed %s", engine.ErrMismatch, c.WorldRank(d.Odd), odd, c.WorldRank(d.Usual), usual)}, nil
}

// invalidRanks returns the world ranks whose terms have a Problem, ascending.
func invalidRanks(c *engine.Comm, digests []uint64) (ranks []int) {
	for rank, digest := range digests {
		if digest == invalidDigest {
			ranks = append(ranks, c.WorldRank(rank))
		}
	}
	slices.Sort(ranks)
	return ranks
}

// dissent returns the first vote, among ranks that are equal modulo period, that
// is not unanimous. Its Odd and Usual are ranks of c.
func dissent(c *engine.Comm, digests []uint64, period int) *vote.Dissent {
	for first := range period {
		rankAt := func(position int) int { return first + position*period }
		var votes []uint64
		for rank := first; rank < len(digests); rank += period {
			votes = append(votes, digests[rank])
		}
		if d := vote.Count(votes, func(position int) int { return c.WorldRank(rankAt(position)) }); d != nil {
			d.Odd, d.Usual = rankAt(d.Odd), rankAt(d.Usual)
			return d
		}
	}
	return nil
}

func firstDifference(a, b []string) (string, string) {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return a[i], b[i]
		}
	}
	return "the arguments of one call", "those of another"
}
