package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

const op = "pipeline"

// Config describes one rank's stage.
type Config struct {
	// Schedule is the same on all ranks.
	Schedule Schedule
	// InputCols and OutputCols are the widths of what this rank gets from the previous stage
	// and gives to the next. The first stage ignores InputCols, and the last OutputCols.
	InputCols, OutputCols int
	// Stream is where the passes work, or nil for the host. All ranks use a device or none does.
	Stream matrix.Stream
	// Stages holds this rank's pipeline, one rank for each stage, in order. If it is nil, all
	// ranks form one pipeline. With tensor or data parallelism several run side by side.
	Stages *engine.Comm
	// Replica is this rank's data-parallel rank. Only ranks of one replica must pass the
	// same micro-batches to a run.
	Replica int
}

func (cfg Config) validate() error {
	switch {
	case cfg.Schedule != OneForwardOneBackward && cfg.Schedule != GPipe:
		return fmt.Errorf("the schedule is %v; want OneForwardOneBackward or GPipe", cfg.Schedule)
	case cfg.InputCols < 0 || cfg.OutputCols < 0:
		return fmt.Errorf("InputCols is %d and OutputCols %d; neither may be negative", cfg.InputCols, cfg.OutputCols)
	case cfg.Stream != nil:
		_, err := cfg.Stream.Space()
		return err
	}
	return nil
}

// Pipeline is one rank's stage. It keeps its buffers from run to run, and allocates only
// when micro-batches are larger or more than before. It is not safe for concurrent use.
type Pipeline[T engine.Number] struct {
	comm          *engine.Comm // of all pipelines, so that one failure ends them all
	schedule      Schedule
	stream        matrix.Stream
	stage, stages int
	replica       int

	inputs, outputs, outputGrads, inputGrads ring[T]

	running bool
}

// New is a collective on c, whose ranks then make every run together, and share any failure.
// So c should hold all ranks that the passes communicate with. The Pipeline works on a
// duplicate of c. If an argument is invalid or ranks disagree, all get the same error and c
// stays sound.
func New[T engine.Number](ctx context.Context, c *engine.Comm, cfg Config) (*Pipeline[T], error) {
	cfg.Stages = cmp.Or(cfg.Stages, c)
	mine, err := placeIn(c, cfg)
	memory := "no Stream"
	if cfg.Stream != nil {
		memory = "a Stream"
	}
	err = c.Agree(ctx, op, engine.Proposal{
		Args:    []string{fmt.Sprintf("elements of %T", *new(T)), fmt.Sprint("the schedule ", cfg.Schedule), memory},
		Invalid: cmp.Or(cfg.validate(), err),
	})
	if err != nil {
		return nil, err
	}
	if err := checkNeighbours(ctx, c, mine); err != nil {
		return nil, err
	}
	own, err := c.Dup(ctx, engine.WithName(op))
	if err != nil {
		return nil, err
	}
	before, after := ring[T]{peer: mine.previous, cols: cfg.InputCols}, ring[T]{peer: mine.next, cols: cfg.OutputCols}
	return &Pipeline[T]{
		comm: own, schedule: cfg.Schedule, stream: cfg.Stream,
		stage: cfg.Stages.Rank(), stages: cfg.Stages.Size(), replica: cfg.Replica,
		inputs: before, inputGrads: before, outputs: after, outputGrads: after,
	}, nil
}

// Slots returns how many micro-batches are at most between their forward and backward pass
// on this stage, in a Train of up to the given number. The stage needs room for that many
// sets of saved activations.
func (p *Pipeline[T]) Slots(microBatches int) int {
	return p.schedule.slots(p.stage, p.stages, max(0, microBatches))
}

// Train calls forward and backward once for each micro-batch, on this goroutine. rows has
// the micro-batches' numbers of rows, as from [Split]; there may be none. It returns when
// all ranks have finished their passes, on a device too.
func (p *Pipeline[T]) Train(ctx context.Context, rows []int, forward, backward Pass[T]) error {
	slots := p.Slots(len(rows))
	return p.run(ctx, plan[T]{
		op: "pipeline train", rows: rows, passes: []Pass[T]{forward, backward},
		actions: trainingOrder(len(rows), slots), slots: slots, outputDepth: slots, gradDepth: doubleBuffered,
	})
}

// Forward is [Pipeline.Train] without backward passes, for evaluation and sampling.
func (p *Pipeline[T]) Forward(ctx context.Context, rows []int, forward Pass[T]) error {
	return p.run(ctx, plan[T]{
		op: "pipeline forward", rows: rows, passes: []Pass[T]{forward},
		actions: forwardOrder(len(rows)), slots: 1, outputDepth: doubleBuffered,
	})
}

// Close frees the buffers and the communicator. It is local, and may be repeated.
func (p *Pipeline[T]) Close() error {
	if p.running {
		return invalid("Close during a run; return an error from the pass, or cancel the context")
	}
	err := p.comm.Close()
	for _, r := range p.rings() {
		err = errors.Join(err, r.free())
	}
	return err
}

func (p *Pipeline[T]) rings() [4]*ring[T] {
	return [...]*ring[T]{&p.inputs, &p.outputs, &p.outputGrads, &p.inputGrads}
}

// invalid is the error for a bad argument that no other rank knows of.
func invalid(format string, args ...any) error {
	return &engine.OpError{Op: op, Err: fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))}
}
