package optim

import (
	"errors"

	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// allocate deals out the elements, and gives this rank's a state of zeros.
func (o *Optimizer[F]) allocate() error {
	shard, shards := 0, 1
	if o.sharded {
		shard, shards = o.data.Rank(), o.data.Size()
	}
	o.buckets = fuse(o.params, o.space)
	for _, b := range o.buckets {
		b.deal(shard, shards)
	}
	for _, p := range o.params {
		for range o.method.stateNames() {
			m, err := matrix.NewDenseOn[F](o.stream, 1, p.own.len())
			if err != nil {
				return err
			}
			p.state = append(p.state, m)
		}
	}
	return nil
}

// CheckpointState makes o a [checkpoint.Source]. It has the count "step", and for a parameter
// named w, PyTorch's "w.exp_avg" and "w.exp_avg_sq", or "w.momentum_buffer". They are saved in the
// parameter's whole shape, so they load on any layout, sharded or not. The Config is not saved.
// Once a Step has failed while it changed the weights, the state is [checkpoint.Torn].
func (o *Optimizer[F]) CheckpointState() checkpoint.State {
	state := checkpoint.State{"step": &o.steps}
	if o.torn {
		state["failure"] = checkpoint.Torn(errors.New("a step has failed while it changed the weights"))
	}
	for _, p := range o.params {
		for i, name := range o.method.stateNames() {
			state[p.Name+"."+name] = checkpoint.Shard(p.Value, p.own.lo, p.state[i])
		}
	}
	return state
}

// Steps returns how many steps have been taken and not skipped, with those of a loaded checkpoint.
func (o *Optimizer[F]) Steps() int { return int(o.steps) }
