// Gomlx trains a GoMLX model on Fashion-MNIST, data-parallel on any number of ranks:
//
//	go install ./cmd/lbcomm
//	cd examples/gomlx
//	lbcomm run -n 3 .
//
// GoMLX computes the gradients and applies them. In between, a Synchronizer averages
// them over the ranks, in the buffers in which GoMLX has returned them.
//
// It is a module of its own, so that lbcomm's users do not depend on GoMLX.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/cli"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

var (
	epochs = cli.Positive("epochs", 5, "passes over the training set")
	batch  = cli.Positive("batch", 128, "images in a step, over all ranks")
	rate   = cli.Positive("rate", 0.003, "learning rate")
)

func main() { cli.RunOnFashion("gomlx", run) }

func run(ctx context.Context, trainSet, testSet fashion.Set) error {
	world, err := engine.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer world.Close()
	out := io.Discard
	if world.Rank() == 0 {
		out = os.Stdout
	}

	net, err := newModel[float32](int64(world.Rank()), *rate)
	if err != nil {
		return err
	}
	defer net.close()
	if err := train(ctx, world, net, trainSet, *epochs, *batch, out); err != nil {
		return err
	}

	// All ranks end with the same model, so each tests a part.
	correct, err := net.countCorrect(testSet.Part(world.Rank(), world.Size()))
	if err != nil {
		return err
	}
	if correct, err = lbcomm.Reduce(ctx, world, correct, engine.Sum, 0); err != nil {
		return err
	}
	fmt.Fprintf(out, "test accuracy %.4f\n", float64(correct)/float64(testSet.Len()))
	return nil
}

// train starts from rank 0's weights, and writes each epoch's loss to out.
func train[T float](ctx context.Context, c *engine.Comm, net *model[T], set fashion.Set, epochs, batch int, out io.Writer) error {
	weights, err := net.weights()
	if err != nil {
		return err
	}
	for _, w := range weights {
		if err := matrix.Broadcast(ctx, c, w, 0); err != nil {
			return err
		}
	}
	sync, err := trainer.NewSynchronizerLike(ctx, c, weights, trainer.SyncConfig{InPlace: true})
	if err != nil {
		return err
	}
	defer sync.Close()

	for epoch := range epochs {
		shares, err := trainer.Sharding{Samples: set.Len(), Batch: batch, Seed: 1}.Epoch(epoch, c.Rank(), c.Size())
		if err != nil {
			return err
		}
		sum := 0.0 // of the losses of this rank's images
		for _, share := range shares {
			loss, err := step(ctx, sync, net, set.Pick(share))
			if err != nil {
				return err
			}
			sum += loss * float64(len(share))
		}
		if sum, err = lbcomm.AllReduce(ctx, c, sum, engine.Sum); err != nil {
			return err
		}
		fmt.Fprintf(out, "epoch %d/%d  loss %.4f\n", epoch+1, epochs, sum/float64(set.Len()))
	}
	return nil
}

// step trains on this rank's share of a mini-batch, and returns the share's mean loss.
func step[T float](ctx context.Context, sync *trainer.Synchronizer[T], net *model[T], share fashion.Set) (float64, error) {
	loss, grads, err := net.gradients(share)
	if err != nil {
		return 0, err
	}
	if err := average(ctx, sync, net, grads, share.Len()); err != nil {
		return 0, err
	}
	return loss, net.update(grads)
}

// average replaces the gradients by their mean over all ranks' samples.
func average[T float](ctx context.Context, sync *trainer.Synchronizer[T], net *model[T], grads []*tensors.Tensor, samples int) error {
	views, err := net.views(grads)
	if err != nil {
		return err
	}
	if _, err := sync.Begin(ctx, samples); err != nil {
		return err
	}
	for i, view := range slices.Backward(views) {
		if err := sync.ReadyAt(i, view); err != nil {
			return err
		}
	}
	return sync.Wait()
}
