package ltfb

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

type tournament[T engine.Number] struct {
	Config[T]
	membership
	own []*matrix.Dense[T] // during a match, this trainer's model
	age int                // of that model; each trainer keeps its own, which so outlasts renumbering
}

func (t *tournament[T]) play(ctx context.Context) error {
	for _, part := range t.State {
		rows, cols := part.Dims()
		own, err := matrix.NewDenseOn[T](part.Stream(), rows, cols)
		if err != nil {
			return err
		}
		t.own = append(t.own, own)
	}
	for round := t.Resume.Round; round < t.Rounds; round++ {
		if err := t.Train(ctx, t.m, round); err != nil {
			return err
		}
		match, err := t.match(ctx, round)
		if err == nil && t.OnMatch != nil {
			err = t.OnMatch(ctx, t.m, match)
		}
		if err == nil {
			err = t.save(ctx, round+1)
		}
		if err != nil {
			return err
		}
	}
	if err := t.Train(ctx, t.m, t.Rounds); err != nil {
		return err
	}
	c, err := t.awaitAll(ctx)
	if err != nil {
		return err
	}
	return c.Close()
}

func (t *tournament[T]) release() {
	for _, own := range t.own {
		_ = own.Free() // a failed device has been reported, or will be by its stream
	}
}

func (t *tournament[T]) match(ctx context.Context, round int) (match Match, err error) {
	match.Round = round
	if match.Score, err = t.score(ctx); err != nil {
		return match, err
	}
	if err := copyAll(ctx, t.own, t.State); err != nil {
		return match, err
	}
	// After an error or a panic too, the caller keeps the model that it trained. So does a
	// trainer that adopts its own, whose State an interrupted exchange may have written.
	defer func() {
		if !match.Adopted || match.Partner == t.m.TrainerIndex() {
			err = cmp.Or(err, copyAll(context.WithoutCancel(ctx), t.State, t.own))
		}
	}()
	var standings []standing
	var source int
	err = t.retryOnLoss(ctx, func(c *engine.Comm) (err error) {
		if t.Strategy.kind == pairwise { // whose pairs depend only on the number of trainers
			standings = make([]standing, t.m.NumTrainers())
		} else if standings, err = t.gather(ctx, c, standing{match.Score, t.age}); err != nil {
			return err
		}
		sources := t.Strategy.sources(t.Seed, round, standings)
		source = sources[t.m.TrainerIndex()]
		return t.exchange(ctx, c, sources)
	})
	if err != nil {
		return match, err
	}

	switch {
	case source == nobody:
		match.Partner, match.PartnerScore = t.m.TrainerIndex(), match.Score
	case t.Strategy.kind == pairwise:
		match.Partner = source
		match.PartnerScore, err = t.score(ctx)
		match.Adopted = err == nil && beats(match.PartnerScore, match.Score)
	default:
		match.Partner, match.PartnerScore, match.Adopted = source, standings[source].Score, true
	}
	t.age++
	if match.Adopted {
		t.age = 0
	}
	return match, err
}

// gather returns the standing of each trainer.
func (t *tournament[T]) gather(ctx context.Context, c *engine.Comm, mine standing) ([]standing, error) {
	ofRank, err := lbcomm.AllGather(ctx, c, mine)
	if err != nil {
		return nil, err
	}
	standings := make([]standing, t.m.NumTrainers())
	for trainer := range standings {
		standings[trainer] = ofRank[t.m.WorldRank(trainer, 0)]
	}
	return standings, nil
}

// exchange receives the model that this trainer is offered into State, and sends its own to
// those that are offered it. It serves one trainer at a time, so that no more than one model
// is staged for sending. All go in order of index, so none can wait in a cycle.
func (t *tournament[T]) exchange(ctx context.Context, c *engine.Comm, sources []int) error {
	me := t.m.TrainerIndex()
	for other := range sources {
		receives, sends := sources[me] == other, sources[other] == me
		if other == me || !receives && !sends {
			continue
		}
		peer := t.m.WorldRank(other, t.m.RankInTrainer())
		var requests []*async.Request
		for i := range t.State {
			if receives {
				requests = append(requests, matrix.IRecv(ctx, c, t.State[i], peer, i, nil))
			}
			if sends {
				requests = append(requests, matrix.ISend(ctx, c, t.own[i], peer, i))
			}
		}
		if err := async.WaitAll(requests...); err != nil {
			return err
		}
	}
	return nil
}

// score returns one value on all ranks of the trainer, so that they decide alike.
func (t *tournament[T]) score(ctx context.Context) (float64, error) {
	score, err := t.Score(ctx, t.m)
	if err != nil {
		return 0, err
	}
	err = lbcomm.Broadcast(ctx, cmp.Or(t.m.Combined(), t.m.Trainer()), &score, 0)
	return score, err
}

func copyAll[T engine.Number](ctx context.Context, dst, src []*matrix.Dense[T]) error {
	for i := range dst {
		if err := matrix.Copy(ctx, dst[i], src[i]); err != nil {
			return err
		}
	}
	return nil
}
