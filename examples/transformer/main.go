// Transformer teaches a small GPT to continue a text, character by character:
//
//	go run ./cmd/lbcomm run -n 4 ./examples/transformer -tensor 2 -stages 2
//
// Each layer is split over -tensor ranks, the layers form a pipeline of -stages, and the
// remaining ranks hold replicas that share each batch. Up to rounding, none of that changes the
// result, and a run that has saved with -checkpoint resumes on any layout.
//
// With -heal the job outlives its ranks, and -kill shows that:
//
//	go run ./cmd/lbcomm run -n 4 --restarts 1 ./examples/transformer -kill 2
//
// The model is in block.go, layers.go and model.go, a training step in session.go, and the
// recovery in runAs and restore.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine"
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

// runAs runs the job. With -heal, each loss of a rank takes it once more around the loop.
func runAs[F ops.Float](ctx context.Context, m *lbcomm.Manager, cfg config, text corpus.Corpus) error {
	var s *session[F] // the last that had a whole state
	defer func() {
		s.close()
		m.Close()
	}()
	for {
		next, err := begin(ctx, m, cfg, text, s)
		if err == nil {
			s.close()
			s = next
			err = complete(ctx, m, s)
		}
		if !cfg.heal || !errors.Is(err, engine.ErrPeerLost) {
			return err
		}
		report.Printf(m, "healing after: %v\n", err)
		healed, err := m.Heal(ctx) // meets the restarted rank's Init
		if err != nil {
			return err
		}
		m = healed
	}
}

// begin returns a session on m's ranks that is ready for its next step. old is the session
// from before a Heal, and nil in a process that has just started.
func begin[F ops.Float](ctx context.Context, m *lbcomm.Manager, cfg config, text corpus.Corpus, old *session[F]) (*session[F], error) {
	s, err := openSession[F](ctx, m.World(), cfg, text)
	if err != nil {
		return nil, err
	}
	if m.Replaced() != nil {
		err = restore(ctx, m, s, old)
	} else {
		report.Printf(m, "%d layers of width %d in %T, on %d × %d × %d ranks (data × stages × tensor)\n",
			cfg.layers, cfg.width, F(0), s.mesh.Comm("data").Size(), cfg.stages, cfg.tensor)
		report.Printf(m, "%d characters to learn from, with a vocabulary of %d\n", len(text.Train), len(text.Vocabulary))
		err = openCheckpoint(ctx, m, s)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// complete trains to the end, and shows the result.
func complete[F ops.Float](ctx context.Context, m *lbcomm.Manager, s *session[F]) error {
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
	if s.checkpoint == "" {
		return nil
	}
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
	fatal := s.fatalStep(m)
	for s.optimizer.Steps() < s.steps {
		if len(times) == fatal {
			dieWithin(times[fatal-1], m.World().Rank())
		}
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
		if len(times) == 1 && m.Replaced() != nil {
			report.Printf(m, "step %4d/%d  is the first after healing, at %s\n", done, s.steps, clock())
		}
		if err := s.saveIfDue(ctx); err != nil {
			return err
		}
		if s.isDue(max(1, s.steps/progressLines)) {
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
