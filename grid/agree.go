package grid

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// request is what a rank asked for. It travels as data rather than in the call's
// signature, where a difference would fail the communicator.
type request struct{ height, members, listHash int64 }

// agree returns nil on all ranks of c if all asked for the same, valid grid.
func agree(ctx context.Context, c *engine.Comm, ranks []int, height int) error {
	spec := call.Spec{Verb: call.AllGather, Name: op, Type: elem.Int64, Uncounted: true}
	list := fnv.New64a()
	fmt.Fprint(list, ranks)
	all := make([]request, c.Size())
	spec.Dst, spec.Src = elem.Bytes(all), elem.Bytes([]request{{int64(height), int64(len(ranks)), int64(list.Sum64())}})
	if _, err := (*comm.Comm)(c).Run(ctx, spec); err != nil {
		return err
	}

	var blamed []int
	cause := validate(ranks, height, c.Size())
	if d := vote.Count(all, c.WorldRank); d != nil {
		blamed, cause = d.Blamed, disagreement(c.WorldRank(d.Odd), all[d.Odd], c.WorldRank(d.Usual), all[d.Usual])
	}
	if cause == nil {
		return nil
	}
	return &engine.OpError{Op: op, Ranks: blamed, Err: fmt.Errorf("%w: %w", engine.ErrInvalid, cause)}
}

func disagreement(rankA int, a request, rankB int, b request) error {
	if a.height != b.height {
		return fmt.Errorf("rank %d passed height %d, and rank %d height %d; all must pass the same", rankA, a.height, rankB, b.height)
	}
	return fmt.Errorf("ranks %d and %d passed different lists, of %d and %d ranks; all must pass the same, in the same order",
		rankA, rankB, a.members, b.members)
}

func validate(ranks []int, height, size int) error {
	if len(ranks) == 0 {
		return errors.New("the list of ranks is empty; a grid needs at least one")
	}
	listed := make([]bool, size)
	for _, rank := range ranks {
		if rank < 0 || rank >= size {
			return fmt.Errorf("rank %d is listed; the communicator has ranks 0 to %d", rank, size-1)
		}
		if listed[rank] {
			return fmt.Errorf("rank %d is listed twice", rank)
		}
		listed[rank] = true
	}
	if height > 0 && len(ranks)%height != 0 {
		return fmt.Errorf("height %d; it must divide the grid's %d ranks, or be 0 for the default", height, len(ranks))
	}
	return nil
}
