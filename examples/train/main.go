// Train teaches a multilayer perceptron Fashion-MNIST on any number of ranks:
//
//	go run ./cmd/lbcomm run -n 4 ./examples/train
//
// The world splits into trainers. The ranks of a trainer average their gradients
// at every step, and the trainers average their models every few steps.
//
// With -gpu the matrices live on GPUs. To let NCCL carry them, set LBCOMM_GPU_BACKEND=nccl.
package main

import (
	"context"
	"flag"
	"time"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	_ "github.com/lbcomm/lbcomm/engine/nccl" // for LBCOMM_GPU_BACKEND=nccl
	"github.com/lbcomm/lbcomm/examples/internal/cli"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/gpu"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/examples/internal/report"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

const (
	worldBatch   = 128 // images a step, over all ranks
	averageEvery = 4   // steps between averages of the trainers' models
)

var (
	epochs      = cli.Positive("epochs", 10, "passes over the training set")
	rate        = cli.Positive("rate", 0.08, "peak learning rate")
	useGPU      = flag.Bool("gpu", false, "keep the matrices on a GPU")
	trainerSize = cli.Int("trainer-size", 0, "ranks in a trainer (default 2, or all if their number is odd)")
)

func main() { cli.RunOnFashion("train", run) }

func run(ctx context.Context, trainSet, testSet fashion.Set) error {
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	world := m.World()
	if *trainerSize == 0 && world.Size()%2 == 0 {
		*trainerSize = 2
	}
	if err := m.SplitTrainers(ctx, *trainerSize, 0); err != nil {
		return err
	}
	report.Printf(m, "%d images, %d × %d ranks (trainers × size)\n", trainSet.Len(), m.NumTrainers(), m.Trainer().Size())

	net := nn.New(world.Rank(), 128, 64)
	if *useGPU { // the calls that follow are the same for device matrices
		device, err := gpu.Move(ctx, net, world)
		if err != nil {
			return err
		}
		defer device.Close()
	}
	// Everyone starts from rank 0's random weights.
	if err := matrix.Broadcast(ctx, world, net.Weights, 0); err != nil {
		return err
	}
	if err := world.Barrier(ctx); err != nil {
		return err
	}
	start := time.Now()
	if err := train(ctx, m, net, trainSet); err != nil {
		return err
	}
	report.Printf(m, "trained in %.1f s\n", time.Since(start).Seconds())

	// All ranks end with the same model, so each tests a part.
	score, err := net.Evaluate(ctx, testSet.Part(world.Rank(), world.Size()))
	if err != nil {
		return err
	}
	correct, err := lbcomm.Reduce(ctx, world, score.Correct, engine.Sum, 0)
	if err != nil {
		return err
	}
	if err := report.Traffic(ctx, m); err != nil {
		return err
	}
	report.Printf(m, "test accuracy %.4f\n", float64(correct)/float64(testSet.Len()))
	return nil
}

func train(ctx context.Context, m *lbcomm.Manager, net *nn.Net, set fashion.Set) error {
	rank, ranks := m.World().Rank(), m.World().Size()
	size := max(1, worldBatch/ranks)
	perEpoch := max(1, set.Len()/(size*ranks))
	steps := *epochs * perEpoch

	for epoch, images := range set.Epochs(*epochs, perEpoch, size, rank, ranks) {
		net.Load(images)
		for batch := range perEpoch {
			step := epoch*perEpoch + batch
			net.ForwardLoaded(batch*size, size)
			if err := backward(ctx, m.Trainer(), net); err != nil {
				return err
			}
			net.Update(nn.Rate(*rate, step, steps))

			if done := step + 1; done%averageEvery == 0 || done == steps {
				if err := matrix.AllReduce(ctx, m.InterTrainer(), net.Weights, engine.Avg); err != nil {
					return err
				}
			}
		}
		if err := showProgress(ctx, m, net, epoch+1); err != nil {
			return err
		}
	}
	return nil
}

// backward computes the gradients, and averages them over the ranks of c.
func backward(ctx context.Context, c *engine.Comm, net *nn.Net) error {
	if *useGPU {
		// A GPU computes so small a layer in less time than a call takes. So there is one
		// call for all layers, which is queued on the stream and does not block the host.
		for range net.Backward() {
			continue
		}
		return matrix.AllReduce(ctx, c, net.Grad, engine.Avg)
	}
	// A layer's gradient travels while those before it are computed.
	var requests []*async.Request
	for layer := range net.Backward() {
		requests = append(requests, matrix.IAllReduce(ctx, c, layer.Grad, engine.Avg))
	}
	return async.WaitAll(requests...)
}

// showProgress averages the loss within each trainer, and gathers it across them.
func showProgress(ctx context.Context, m *lbcomm.Manager, net *nn.Net, epoch int) error {
	score, err := net.Score(ctx)
	if err != nil {
		return err
	}
	loss, err := lbcomm.AllReduce(ctx, m.Trainer(), score.Loss(), engine.Avg)
	if err != nil {
		return err
	}
	losses, err := lbcomm.Gather(ctx, m.InterTrainer(), loss, 0)
	if err != nil {
		return err
	}
	report.Printf(m, "epoch %2d/%d  loss by trainer %.4f\n", epoch, *epochs, losses)
	return nil
}
