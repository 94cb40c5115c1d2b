package pipeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
)

const noRank = -1

// A place is a rank's position in its pipeline. Its neighbours are ranks of the
// communicator that New was given, or noRank.
type place struct{ previous, next, inputCols, outputCols, replica int }

func placeIn(c *engine.Comm, cfg Config) (place, error) {
	p := place{noRank, noRank, cfg.InputCols, cfg.OutputCols, cfg.Replica}
	stage := cfg.Stages.Rank()
	previous, next := cfg.Stages.WorldRank(stage-1), cfg.Stages.WorldRank(stage+1)
	for rank := range c.Size() {
		switch c.WorldRank(rank) {
		case previous:
			p.previous = rank
		case next:
			p.next = rank
		}
	}
	if previous >= 0 && p.previous == noRank || next >= 0 && p.next == noRank {
		return p, fmt.Errorf("the stages %q have a rank that %q lacks; it must hold them all", cfg.Stages.Name(), c.Name())
	}
	return p, nil
}

// checkNeighbours gives all ranks of c the same ErrMismatch unless all neighbours fit together.
func checkNeighbours(ctx context.Context, c *engine.Comm, mine place) error {
	fields := []int{mine.previous, mine.next, mine.inputCols, mine.outputCols, mine.replica}
	gathered := make([]int, c.Size()*len(fields))
	if err := engine.AllGather(ctx, c, gathered, fields); err != nil {
		return err
	}
	places := make([]place, 0, c.Size())
	for f := range slices.Chunk(gathered, len(fields)) {
		places = append(places, place{f[0], f[1], f[2], f[3], f[4]})
	}
	for rank, p := range places {
		for _, pair := range [][2]int{{p.previous, rank}, {rank, p.next}} {
			if err := checkPair(c, places, pair[0], pair[1]); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkPair checks two ranks, of which at least one takes the second for the first's next stage.
func checkPair(c *engine.Comm, places []place, first, second int) error {
	if first == noRank || second == noRank {
		return nil
	}
	var mine, theirs string
	switch a, b := places[first], places[second]; {
	case a.next != second || b.previous != first:
		mine, theirs = "one communicator as Stages", "another"
	case a.outputCols != b.inputCols:
		mine, theirs = fmt.Sprint("OutputCols ", a.outputCols), fmt.Sprint("InputCols ", b.inputCols)
	case a.replica != b.replica:
		mine, theirs = fmt.Sprint("Replica ", a.replica), fmt.Sprint("Replica ", b.replica)
	default:
		return nil
	}
	first, second = c.WorldRank(first), c.WorldRank(second)
	return &engine.OpError{
		Op: op, Comm: c.Name(), Ranks: []int{min(first, second), max(first, second)},
		Err: fmt.Errorf("%w: of two neighbouring stages, rank %d passed %s, rank %d passed %s", engine.ErrMismatch, first, mine, second, theirs),
	}
}
