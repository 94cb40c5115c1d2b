package main

import (
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

// timeSync sends 64 gradients of 4 MiB through a Synchronizer, and the same bytes
// through plain allreduces.
func (r *rank) timeSync() error {
	const gradients, side, rounds = 64, 1024, 101
	values := slices.Repeat([]float32{float32(r.comm.Rank())}, side*side)
	grads := make([]*matrix.Dense[float32], gradients)
	for i := range grads {
		grads[i] = r.newTensor(side, side, nil).Dense
	}
	flat := r.newTensor(gradients*side, side, nil).elements
	bare := r.median(rounds, 1, func() { r.check(cuda.AllReduce(r.ctx, r.comm, flat, flat, engine.Avg, r.stream)) })
	r.printf("%-24s %8.3f ms\n", "one allreduce", bare.Seconds()*1e3)
	each := r.median(rounds, 1, func() {
		for _, grad := range grads {
			r.check(matrix.AllReduce(r.ctx, r.comm, grad, engine.Avg))
		}
	})
	r.printf("%-24s %8.3f ms\n", "one for each gradient", each.Seconds()*1e3)

	for _, mode := range []struct {
		name string
		cfg  trainer.SyncConfig
	}{{"default", trainer.SyncConfig{}}, {"InPlace", trainer.SyncConfig{InPlace: true}}, {"BFloat16", trainer.SyncConfig{BFloat16: true}}} {
		if r.err != nil {
			return r.err
		}
		sync, err := trainer.NewSynchronizer(r.ctx, r.comm, grads, mode.cfg)
		if err != nil {
			return err
		}
		for _, grad := range grads {
			r.check(matrix.Copy(r.ctx, grad, matrix.NewDense(side, side, values)))
		}
		took := r.median(rounds, 1, func() {
			_, err := sync.Begin(r.ctx, 1)
			r.check(err)
			for _, grad := range slices.Backward(grads) {
				r.check(sync.Ready(grad))
			}
			r.check(sync.Wait())
		})
		r.check(sync.Close())
		r.checkMeans(grads)
		r.printf("%-24s %8.3f ms  %.1f times as long\n", "Synchronizer, "+mode.name, took.Seconds()*1e3, took.Seconds()/bare.Seconds())
	}
	return r.err
}

// checkMeans checks that each gradient ends with the mean of the ranks' numbers.
func (r *rank) checkMeans(grads []*matrix.Dense[float32]) {
	got, want := matrix.NewDense[float32](1, 1, nil), float32(r.comm.Size()-1)/2
	for i, grad := range grads {
		rows, cols := grad.Dims()
		r.check(matrix.Copy(r.ctx, got, grad.Slice(rows-1, rows, cols-1, cols)))
		if got.At(0, 0) != want {
			r.check(fmt.Errorf("gradient %d holds %v, and should hold %v", i, got.At(0, 0), want))
		}
	}
}
