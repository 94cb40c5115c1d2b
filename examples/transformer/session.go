package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/examples/internal/corpus"
	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/trainer/optim"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

const (
	beta1, beta2 = 0.9, 0.99
	// A key's bias does not affect the loss, so its gradient is rounding error. In float32,
	// AdamW's usual epsilon of 1e-8 would turn that into steps.
	epsilon = 1e-6
	maxNorm = 1
	warmUp  = 100 // steps until the peak learning rate
	// After so many batches in a row without a finite gradient, the weights are to blame.
	maxSkips = 10
)

const remedy = "start afresh with a lower -rate"

// A session is one rank's part in training. Its methods that take a context are collectives.
type session[F ops.Float] struct {
	config
	corpus    corpus.Corpus
	world     *engine.Comm
	device    *cuda.Device // nil on the host
	mesh      *grid.Mesh
	grid      *grid.Grid
	pipeline  *pipeline.Pipeline[F]
	model     *model[F]
	optimizer *optim.Optimizer[F]
	training  *batch[F]
	skips     int // batches skipped since the last step, so none in a checkpoint
}

// openSession is newSession on the processor that cfg asks for. All else is the same for device matrices.
func openSession[F ops.Float](ctx context.Context, world *engine.Comm, cfg config, text corpus.Corpus) (s *session[F], err error) {
	if !cfg.gpu {
		return newSession(ctx, world, ops.OnHost[F](), cfg, text)
	}
	device, err := cuda.OpenFor(world)
	if err != nil {
		return nil, err
	}
	processor, err := ops.OnDevice[F](device)
	if err == nil {
		s, err = newSession(ctx, world, processor, cfg, text)
	}
	if err != nil {
		device.Close()
		return nil, err
	}
	s.device = device
	return s, nil
}

func newSession[F ops.Float](ctx context.Context, world *engine.Comm, p ops.Processor[F], cfg config, text corpus.Corpus) (*session[F], error) {
	// Each rank has read the flags and the text for itself, perhaps on another machine.
	err := world.Agree(ctx, "start", engine.Proposal{Invalid: cfg.check(world.Size()), Args: []string{
		fmt.Sprint(cfg.size), fmt.Sprintf("-steps %d -batch %d -seed %d", cfg.steps, cfg.batch, cfg.seed),
		fmt.Sprintf("-checkpoint %q -save-every %d -heal=%t", cfg.checkpoint, cfg.saveEvery, cfg.heal),
		fmt.Sprintf("a text of %d characters with checksum %08x", len(text.Train)+len(text.HeldOut), text.Checksum),
	}})
	if err != nil {
		return nil, err
	}
	s := &session[F]{config: cfg, corpus: text, world: world}
	if err := s.setUp(ctx, p); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session[F]) setUp(ctx context.Context, p ops.Processor[F]) (err error) {
	// The tensor-parallel ranks communicate most, so they come last, and are neighbours.
	s.mesh, err = grid.NewMesh(ctx, s.world,
		grid.Dim{Name: "data"}, grid.Dim{Name: "stage", Size: s.stages}, grid.Dim{Name: "tensor", Size: s.tensor})
	if err != nil {
		return err
	}
	data, stages := s.mesh.Comm("data"), s.mesh.Comm("stage")
	if s.grid, err = grid.New(ctx, s.mesh.Comm("tensor"), 1); err != nil {
		return err
	}
	s.pipeline, err = pipeline.New[F](ctx, s.world, pipeline.Config{
		InputCols: s.width, OutputCols: s.width, Stream: p.Stream(), Stages: stages, Replica: data.Rank(),
	})
	if err != nil {
		return err
	}
	s.model, err = newModel(&builder[F]{ops: p, grid: s.grid, seed: s.seed}, s.size, len(s.corpus.Vocabulary), stage{
		index: stages.Rank(), count: s.stages, slots: s.pipeline.Slots(s.microBatches()), rows: s.microSequences() * s.context,
	})
	if err != nil {
		return err
	}
	s.optimizer, err = optim.New(ctx, s.world, s.model.params, optim.Config{
		Method: optim.AdamW(beta1, beta2, epsilon), MaxNorm: maxNorm, Data: data, Shard: s.shard,
	})
	if err != nil {
		return err
	}
	s.training, err = s.newBatch(s.batch, s.microBatches())
	return err
}

// close may be called on nil. It leaves device matrices to the device's Close.
func (s *session[F]) close() {
	if s == nil {
		return
	}
	if s.pipeline != nil {
		s.pipeline.Close()
	}
	s.optimizer.Close()
	s.grid.Close()
	s.mesh.Close()
	if s.device != nil {
		s.device.Close()
	}
}

// microSequences returns the size of the largest micro-batch in training.
func (s *session[F]) microSequences() int {
	return ceilDiv(ceilDiv(s.batch, s.mesh.Comm("data").Size()), s.microBatches())
}

func ceilDiv(n, d int) int { return (n-1)/d + 1 }

// step trains on the next batch. If the optimizer skips it, the next call tries another.
func (s *session[F]) step(ctx context.Context) (optim.Result, error) {
	step, b := s.optimizer.Steps(), s.training
	if err := cmp.Or(b.load(ctx, s.corpus.Train, func(i int) int { return s.start(step, i) }), s.model.zeroGradients()); err != nil {
		return optim.Result{}, err
	}
	if err := s.pipeline.Train(ctx, b.rows, b.forward, b.backward); err != nil {
		return optim.Result{}, err
	}
	result, err := s.optimizer.Step(ctx, s.rateAt(step), b.sequences())
	if err != nil || !result.Skipped {
		s.skips = 0
		return result, err
	}
	s.skips++
	if s.skips == maxSkips {
		return result, fmt.Errorf("training has diverged: in step %d, none of %d batches gave a finite gradient; %s", step+1, maxSkips, remedy)
	}
	return result, s.model.discardGradients()
}

// isDue reports whether something that is done every so many steps, and after the last, is to be done now.
func (s *session[F]) isDue(every int) bool {
	return s.optimizer.Steps()%every == 0 || s.optimizer.Steps() == s.steps
}

// start returns where in the text the ith sequence of a step begins.
func (s *session[F]) start(step, i int) int {
	var source rand.PCG
	source.Seed(uint64(s.seed)^uint64(s.skips)<<56, uint64(step)<<32|uint64(i))
	return int(source.Uint64() % uint64(len(s.corpus.Train)-s.context))
}

// rateAt rises to the peak, and falls as 1/√step. It does not depend on -steps, so a run can be prolonged.
func (s *session[F]) rateAt(step int) float64 {
	x := float64(step+1) / warmUp
	return s.rate * min(x, 1/math.Sqrt(x))
}
