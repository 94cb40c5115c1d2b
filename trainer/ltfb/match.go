package ltfb

import (
	"cmp"
	"context"
	"math/rand/v2"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

type tournament[T engine.Number] struct {
	Config[T]
	membership
	own []*matrix.Dense[T] // during a match, this trainer's model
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
	for round := range t.Rounds {
		if err := t.Train(ctx, t.m, round); err != nil {
			return err
		}
		match, err := t.match(ctx, round)
		if err == nil && t.OnMatch != nil {
			err = t.OnMatch(ctx, t.m, match)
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
	// After an error or a panic too, the caller keeps the model that it trained.
	defer func() {
		if !match.Adopted {
			err = cmp.Or(err, copyAll(context.WithoutCancel(ctx), t.State, t.own))
		}
	}()
	err = t.retryOnLoss(ctx, func(c *engine.Comm) error {
		match.Partner = partners(t.Seed, round, t.m.NumTrainers())[t.m.TrainerIndex()]
		return t.swap(ctx, c, match.Partner)
	})
	match.PartnerScore = match.Score
	if err == nil && match.Partner != t.m.TrainerIndex() {
		match.PartnerScore, err = t.score(ctx)
	}
	match.Adopted = err == nil && beats(match.PartnerScore, match.Score)
	return match, err
}

// swap sends this rank's own model to its counterpart, and receives that one's into State.
func (t *tournament[T]) swap(ctx context.Context, c *engine.Comm, partner int) error {
	if partner == t.m.TrainerIndex() {
		return nil
	}
	peer := t.m.WorldRank(partner, t.m.RankInTrainer())
	var requests []*async.Request
	for i := range t.State {
		requests = append(requests, matrix.IRecv(ctx, c, t.State[i], peer, i, nil), matrix.ISend(ctx, c, t.own[i], peer, i))
	}
	return async.WaitAll(requests...)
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

func beats(challenger, holder float64) bool { return cmp.Less(holder, challenger) } // which puts NaN first

// partners returns each trainer's partner in a round. One that is left over has itself.
func partners(seed uint64, round, trainers int) []int {
	order := rand.New(rand.NewPCG(seed, uint64(round))).Perm(trainers)
	partner := make([]int, trainers)
	for i, trainer := range order {
		partner[trainer] = order[min(i^1, trainers-1)]
	}
	return partner
}

func copyAll[T engine.Number](ctx context.Context, dst, src []*matrix.Dense[T]) error {
	for i := range dst {
		if err := matrix.Copy(ctx, dst[i], src[i]); err != nil {
			return err
		}
	}
	return nil
}
