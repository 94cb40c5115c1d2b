package nccl

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

func (b *backend) Send(ctx context.Context, m *gpu.Message) error {
	return b.deliver(ctx, m, libnccl.Op{Verb: call.Send, Src: m.Buffer.Ptr})
}

func (b *backend) Receive(ctx context.Context, m *gpu.Message) error {
	return b.deliver(ctx, m, libnccl.Op{Verb: call.Recv, Dst: m.Buffer.Ptr})
}

// deliver takes the turns of both ends, the lower world rank's first, so that
// messages cannot wait for each other in a circle. With both turns held, NCCL
// has only this message to match.
func (b *backend) deliver(ctx context.Context, m *gpu.Message, op libnccl.Op) (err error) {
	op.Count, op.Type = m.Buffer.Len, elem.Uint8
	id := make([]libnccl.ID, 1) // for a link that does not exist yet
	first := b.info.Members[b.info.Rank].World < b.info.Members[m.Peer].World
	if first {
		op.Peer = 1
		err = m.Hear(ctx, nil)
	} else if err = m.Tell(ctx, nil); err == nil {
		err = m.Hear(ctx, elem.Bytes(id))
	}
	if err != nil {
		return err
	}
	if err := b.turn.take(ctx); err != nil {
		return err
	}
	defer b.turn.end()
	if first {
		if b.pairs[m.Peer] == nil {
			if id[0], err = newID(m.GPU); err != nil {
				return err
			}
		}
		if err = m.Tell(ctx, elem.Bytes(id)); err == nil {
			err = m.Hear(ctx, nil)
		}
	} else {
		err = m.Tell(ctx, nil)
	}
	if err != nil {
		return err
	}
	return confirmed(ctx, m, op.Verb == call.Recv, func(ctx context.Context) (err error) {
		if b.pairs[m.Peer] == nil {
			if b.pairs[m.Peer], err = join(ctx, m.GPU, id[0], 1-op.Peer, 2); err != nil {
				return err
			}
		}
		l := b.pairs[m.Peer]
		return l.run(ctx, m.GPU, m.Stream, func() error { return l.queue(ctx, m.Stream, op) })
	})
}

// confirmed runs transfer. Then the receiver says that it has the data, and the
// sender answers. Each end listens all the while, so that the transfer is under
// the communicator's deadline and ends when that fails.
func confirmed(ctx context.Context, m *gpu.Message, receives bool, transfer func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	heard := async.Go(func() error {
		err := m.Hear(ctx, nil)
		if err != nil {
			cancel(err)
		}
		return err
	})
	err := transfer(ctx)
	if err == nil && receives {
		err = m.Tell(ctx, nil)
	}
	if err != nil {
		cancel(err)
		return cmp.Or(context.Cause(ctx), heard.Wait())
	}
	if err := heard.Wait(); err != nil || receives {
		return err
	}
	return m.Tell(ctx, nil)
}
