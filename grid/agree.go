package grid

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
)

// agree returns nil on all ranks of c if all asked for the same, valid grid.
func agree(ctx context.Context, c *engine.Comm, ranks []int, height int) error {
	return (*comm.Comm)(c).AgreeOnSplit(ctx, op, validate(ranks, height, c.Size()),
		fmt.Sprint("height ", height), fmt.Sprintf("a list of %d ranks", len(ranks)), fmt.Sprint("the list ", ranks))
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
