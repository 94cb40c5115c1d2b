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

func (b *ncclBackend) Send(ctx context.Context, m *gpu.Message) error {
	return b.deliver(ctx, m, libnccl.Op{Verb: call.Send, Src: m.Buffer.Ptr})
}

func (b *ncclBackend) Receive(ctx context.Context, m *gpu.Message) error {
	return b.deliver(ctx, m, libnccl.Op{Verb: call.Recv, Dst: m.Buffer.Ptr})
}

// deliver takes the locks of both ends, the lower world rank's first, so that messages
// cannot wait for each other in a circle. With both held, NCCL has only this message to
// match. It goes on an ncclComm of the two ranks, because making one for all takes all ranks.
func (b *ncclBackend) deliver(ctx context.Context, m *gpu.Message, op libnccl.Op) (err error) {
	own, peer := b.info.Members[b.info.Rank], b.info.Members[m.Peer]
	key, theirs := commKey{m.GPU, hashMembers(own, peer), 0}, uint64(0)
	if own.World < peer.World {
		err = m.RecvControl(ctx, nil) // nobody may hold its lock while it waits for a late rank
	} else {
		key.members, key.rank = hashMembers(peer, own), 1
		if err = m.SendControl(ctx, nil); err == nil {
			err = m.RecvControl(ctx, gpu.BytesOf(&theirs))
		}
	}
	if err != nil {
		return err
	}
	if err := b.lock.lock(ctx); err != nil {
		return err
	}
	defer b.lock.unlock()
	s := b.share(key)
	defer func() { err = s.finish(m.GPU, m.Stream, err) }()
	id, err := b.agreeOnComm(ctx, m, key.rank, s.id(), theirs)
	if err != nil {
		return err
	}
	op.Count, op.Type, op.Peer = m.Buffer.Len, elem.Uint8, 1-key.rank
	return confirmed(ctx, m, op.Verb == call.Recv, func(ctx context.Context) error {
		if id != (libnccl.ID{}) {
			if err := s.replace(ctx, b.library, key, id, 2); err != nil {
				return err
			}
		}
		return s.comm.run(ctx, m.Stream, []step{{ops: []libnccl.Op{op}}})
	})
}

// agreeOnComm returns the id of a new ncclComm, or zero if both ends have the same. Rank 0 of
// the pair names its ncclComm, and rank 1, which has heard that as theirs, decides.
func (b *ncclBackend) agreeOnComm(ctx context.Context, m *gpu.Message, rank int, own, theirs uint64) (id libnccl.ID, err error) {
	if rank == 0 {
		if err := m.SendControl(ctx, gpu.BytesOf(&own)); err != nil {
			return id, err
		}
		err = m.RecvControl(ctx, gpu.BytesOf(&id))
		return id, err
	}
	if own == 0 || own != theirs {
		if id, err = newID(b.library, m.GPU); err != nil {
			return id, err
		}
	}
	return id, m.SendControl(ctx, gpu.BytesOf(&id))
}

// confirmed runs transfer. Then the receiver says that it has the data, and the
// sender answers. Each end listens all the while, so that the transfer is under
// the communicator's deadline and ends when that fails.
func confirmed(ctx context.Context, m *gpu.Message, receives bool, transfer func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	heard := async.Go(func() error {
		err := m.RecvControl(ctx, nil)
		if err != nil {
			cancel(err)
		}
		return err
	})
	err := transfer(ctx)
	if err == nil && receives {
		err = m.SendControl(ctx, nil)
	}
	if err != nil {
		cancel(err)
		return cmp.Or(context.Cause(ctx), heard.Wait())
	}
	if err := heard.Wait(); err != nil || receives {
		return err
	}
	return m.SendControl(ctx, nil)
}
