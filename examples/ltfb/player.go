package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
	"github.com/lbcomm/lbcomm/trainer/ltfb"
)

const batchSize = 32

// player is one rank's copy of its trainer's model and data.
type player struct {
	id            int // the trainer's first index, which outlasts renumbering
	doomed        bool
	net           *nn.Net
	rate          *nn.Matrix // 1×1, so that it travels with the weights
	data, heldOut fashion.Set
	random        *rand.Rand // alike on the ranks of a trainer
}

func newPlayer(m *lbcomm.Manager, set fashion.Set, strategy ltfb.Strategy) *player {
	id := m.TrainerIndex()
	var heldOut, data fashion.Set
	if strategy == ltfb.Pairwise() {
		heldOut, data = holdOut(set.Part(id, m.NumTrainers()))
	} else { // the trainers' scores are compared, so they must come from the same data
		heldOut, data = holdOut(set)
		data = data.Part(id, m.NumTrainers())
	}
	return &player{
		id: id, doomed: m.World().Rank() == *victim,
		net:     nn.New(id, 64),
		rate:    matrix.NewDense(1, 1, []float32{0.04 / float32(1+id)}),
		heldOut: heldOut, data: data,
		random: rand.New(rand.NewPCG(uint64(id), 0)),
	}
}

func holdOut(set fashion.Set) (heldOut, rest fashion.Set) {
	cut := set.Len() / 8
	return set.Slice(0, cut), set.Slice(cut, set.Len())
}

func (p *player) state() []*nn.Matrix {
	state := []*nn.Matrix{p.rate}
	for _, layer := range p.net.Layers {
		state = append(state, layer.Weights, layer.Velocity)
	}
	return state
}

// train makes one data-parallel pass over the trainer's data.
func (p *player) train(ctx context.Context, m *lbcomm.Manager, round int) error {
	c := m.Trainer()
	steps, err := trainer.Sharding{Samples: p.data.Len(), Batch: batchSize}.Epoch(round, c.Rank(), c.Size())
	if err != nil {
		return err
	}
	var grads []*nn.Matrix
	for _, layer := range p.net.Layers {
		grads = append(grads, layer.Grad)
	}
	sync, err := trainer.NewSynchronizer(ctx, c, grads, trainer.SyncConfig{})
	if err != nil {
		return err
	}
	defer sync.Close()

	for i, share := range steps {
		if p.doomed && round == *rounds/2 && i == len(steps)/2 {
			return die()
		}
		if err := p.step(ctx, sync, p.data.Pick(share)); err != nil {
			return err
		}
		p.net.Update(nn.Rate(float64(p.rate.At(0, 0)), round*len(steps)+i, (*rounds+1)*len(steps)))
	}
	return nil
}

func (p *player) step(ctx context.Context, sync *trainer.Synchronizer[float32], batch fashion.Set) error {
	if _, err := sync.Begin(ctx, batch.Len()); err != nil {
		return err
	}
	if batch.Len() > 0 {
		p.net.Forward(batch)
		for layer := range p.net.Backward() {
			if err := sync.Ready(layer.Grad); err != nil {
				return err
			}
		}
	}
	return sync.Wait()
}

// die ends the process as a crash would, with no word to its peers.
func die() error {
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		return err
	}
	return self.Kill()
}

func (p *player) score(ctx context.Context, m *lbcomm.Manager) (float64, error) {
	return p.accuracy(ctx, m, p.heldOut)
}

func (p *player) accuracy(ctx context.Context, m *lbcomm.Manager, set fashion.Set) (float64, error) {
	c := m.Trainer()
	mine, err := p.net.Evaluate(ctx, set.Part(c.Rank(), c.Size()))
	if err != nil {
		return 0, err
	}
	total, err := report.Total(ctx, c, mine)
	return total.Accuracy(), err
}

func (p *player) afterMatch(_ context.Context, m *lbcomm.Manager, match ltfb.Match) error {
	outcome := fmt.Sprintf("keeps its model against %.3f", match.PartnerScore)
	switch {
	case match.Adopted:
		outcome = fmt.Sprintf("adopts a model with %.3f", match.PartnerScore)
		p.rate.Set(0, 0, p.rate.At(0, 0)*(0.8+0.4*p.random.Float32()))
	case match.Partner == m.TrainerIndex():
		outcome = "sits out"
	}
	if m.IsTrainerMaster() {
		fmt.Printf("round %2d  trainer %d scores %.3f and %s\n", match.Round+1, p.id, match.Score, outcome)
	}
	return nil
}
