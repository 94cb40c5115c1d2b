package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/lbcomm/lbcomm/examples/internal/cli"
)

// size is what a model must have in common with its checkpoint, besides the vocabulary.
type size struct{ layers, width, heads, context int }

func (s size) String() string {
	return fmt.Sprintf("-layers %d -width %d -heads %d -context %d", s.layers, s.width, s.heads, s.context)
}

func (s size) headSize() int { return s.width / s.heads }

// config has a field for each flag.
type config struct {
	size
	tensor, stages, micro int
	shard, gpu, double    bool
	steps, batch, seed    int
	rate                  float64
	text, checkpoint      string
	saveEvery             int
	heal                  bool
	kill                  *int // nil if no rank is to die
}

// defineFlags returns a function to call once they are parsed.
func defineFlags() func() config {
	var (
		layers     = cli.Positive("layers", 4, "transformer blocks")
		width      = cli.Positive("width", 64, "features of a token")
		heads      = cli.Positive("heads", 4, "attention heads, which must divide the width")
		context    = cli.Positive("context", 32, "characters in a sequence")
		tensor     = cli.Positive("tensor", 1, "ranks that each layer is split over")
		stages     = cli.Positive("stages", 1, "pipeline stages")
		micro      = cli.Int("micro", 0, "micro-batches in a step (default: 2 for each stage of a pipeline, and 1 without one)")
		shard      = flag.Bool("shard", false, "shard the optimizer's state over the data-parallel ranks")
		gpu        = flag.Bool("gpu", false, "keep the matrices on a GPU")
		double     = flag.Bool("float64", false, "compute in float64, not float32")
		steps      = cli.Int("steps", 600, "steps to train for, including those in the checkpoint")
		batch      = cli.Positive("batch", 32, "sequences in a step, over all ranks")
		seed       = cli.Int("seed", 1, "seed of the initial weights, the batches and the sample")
		rate       = cli.Positive("rate", 0.005, "peak learning rate")
		text       = flag.String("text", "", "UTF-8 `file` to learn from (default: the first book of Newton's Opticks)")
		checkpoint = flag.String("checkpoint", "", "`folder` to save in, and to resume from if it has a checkpoint")
		saveEvery  = cli.Positive("save-every", 100, "steps between checkpoints")
		heal       = flag.Bool("heal", false, "when a rank dies, wait for it to be restarted, and go on")
		kill       = cli.Int("kill", -1, "`rank` that kills itself once, at a random moment; implies -heal")
	)
	return func() config {
		c := config{
			size:   size{*layers, *width, *heads, *context},
			tensor: *tensor, stages: *stages, micro: *micro, shard: *shard, gpu: *gpu, double: *double,
			steps: *steps, batch: *batch, seed: *seed, rate: *rate,
			text: *text, checkpoint: *checkpoint, saveEvery: *saveEvery, heal: *heal,
		}
		if *kill != -1 {
			c.heal, c.kill = true, kill
		}
		return c
	}
}

func (c config) check(ranks int) error {
	switch {
	case c.width%c.heads != 0:
		return fmt.Errorf("-heads %d does not divide -width %d", c.heads, c.width)
	case c.stages > c.layers:
		return fmt.Errorf("-stages %d is more than -layers %d; each stage needs a layer", c.stages, c.layers)
	case ranks%(c.tensor*c.stages) != 0:
		return fmt.Errorf("-tensor %d and -stages %d need a multiple of %d ranks, and the job has %d", c.tensor, c.stages, c.tensor*c.stages, ranks)
	case c.steps < 0 || c.micro < 0:
		return fmt.Errorf("-steps is %d and -micro %d; neither may be negative", c.steps, c.micro)
	case c.kill != nil && (*c.kill < 0 || *c.kill >= ranks || ranks == 1):
		return fmt.Errorf("-kill %d needs that rank and a survivor, and the job has %d ranks", *c.kill, ranks)
	case isFile(c.checkpoint):
		return fmt.Errorf("-checkpoint %s is a file; name a folder", c.checkpoint)
	}
	return nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

func (c config) microBatches() int {
	switch {
	case c.micro > 0:
		return c.micro
	case c.stages > 1:
		return 2 * c.stages
	}
	return 1
}
