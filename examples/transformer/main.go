// Transformer teaches a small GPT to continue a text, character by character:
//
//	go run ./cmd/lbcomm run -n 4 ./examples/transformer -tensor 2 -stages 2
//
// Each layer is split over -tensor ranks, the layers form a pipeline of -stages, and the
// remaining ranks hold replicas that share each batch. Up to rounding, none of that changes the
// result, and a run that has saved with -checkpoint resumes on any layout.
//
// The model is in block.go, layers.go and model.go, and a training step in session.go.
package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	_ "github.com/lbcomm/lbcomm/engine/nccl" // for LBCOMM_GPU_BACKEND=nccl
	"github.com/lbcomm/lbcomm/examples/internal/cli"
	"github.com/lbcomm/lbcomm/examples/internal/corpus"
	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
)

const (
	progressLines = 10
	sampleLength  = 200 // characters
)

func main() {
	parsed := defineFlags()
	cli.Run("transformer", func(ctx context.Context) error { return run(ctx, parsed()) })
}

func run(ctx context.Context, cfg config) error {
	text, err := corpus.Load(cfg.text, cfg.context)
	if err != nil {
		return err
	}
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	if cfg.double {
		return runAs[float64](ctx, m, cfg, text)
	}
	return runAs[float32](ctx, m, cfg, text)
}

func runAs[F ops.Float](ctx context.Context, m *lbcomm.Manager, cfg config, text corpus.Corpus) error {
	processor := ops.OnHost[F]()
	if cfg.gpu { // all that follows is the same for device matrices
		device, err := cuda.OpenFor(m.World())
		if err != nil {
			return err
		}
		defer device.Close()
		if processor, err = ops.OnDevice[F](device); err != nil {
			return err
		}
	}
	s, err := newSession(ctx, m.World(), processor, cfg, text)
	if err != nil {
		return err
	}
	defer s.close()
	report.Printf(m, "%d layers of width %d in %T, on %d × %d × %d ranks (data × stages × tensor)\n",
		cfg.layers, cfg.width, F(0), s.mesh.Comm("data").Size(), cfg.stages, cfg.tensor)
	report.Printf(m, "%d characters to learn from, with a vocabulary of %d\n", len(text.Train), len(text.Vocabulary))

	if cfg.checkpoint != "" {
		if err := openCheckpoint(ctx, m, s); err != nil {
			return err
		}
	}
	if err := train(ctx, m, s); err != nil {
		return err
	}

	loss, err := s.evaluate(ctx)
	if err != nil {
		return err
	}
	if math.IsNaN(loss) || math.IsInf(loss, 0) {
		return fmt.Errorf("training has diverged: the loss on the held-out text is %v; %s", loss, remedy)
	}
	sample, err := s.sample(ctx, sampleLength)
	if err != nil {
		return err
	}
	report.Printf(m, "\n%s\n\nloss %.4f\n", sample, loss)
	return nil
}

// openCheckpoint resumes if it can. A run that will have something to save then saves at once, so
// that an unwritable folder costs no training.
func openCheckpoint[F ops.Float](ctx context.Context, m *lbcomm.Manager, s *session[F]) error {
	found, err := s.resume(ctx)
	if err != nil {
		return fmt.Errorf("resuming from %s: %w", s.checkpoint, err)
	}
	if found {
		report.Printf(m, "resumed after step %d\n", s.optimizer.Steps())
	}
	if found && s.optimizer.Steps() >= s.steps {
		return nil
	}
	return s.save(ctx)
}

func train[F ops.Float](ctx context.Context, m *lbcomm.Manager, s *session[F]) error {
	var times []time.Duration
	for s.optimizer.Steps() < s.steps {
		start := time.Now()
		result, err := s.step(ctx)
		if err != nil {
			return err
		}
		if result.Skipped {
			report.Printf(m, "step %4d/%d  skipped a batch: the gradient of %s is not finite\n", s.optimizer.Steps()+1, s.steps, result.NonFinite)
			continue
		}
		times = append(times, time.Since(start))

		done := s.optimizer.Steps()
		due := func(every int) bool { return done%every == 0 || done == s.steps }
		if s.checkpoint != "" && due(s.saveEvery) {
			if err := s.save(ctx); err != nil {
				return err
			}
		}
		if due(max(1, s.steps/progressLines)) {
			loss, err := s.meanLoss(ctx, s.training)
			if err != nil {
				return err
			}
			report.Printf(m, "step %4d/%d  batch loss %.4f  gradient norm %.3f\n", done, s.steps, loss, result.Norm)
		}
	}
	if len(times) > 0 {
		slices.Sort(times)
		report.Printf(m, "median step %.3f ms\n", times[len(times)/2].Seconds()*1000)
	}
	return nil
}
