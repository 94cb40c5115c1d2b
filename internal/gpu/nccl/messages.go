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

func (c *communicator) Send(ctx context.Context, m *gpu.Message) error {
	return c.deliver(ctx, m, libnccl.Op{Verb: call.Send, Src: m.Buffer.Ptr})
}

func (c *communicator) Receive(ctx context.Context, m *gpu.Message) error {
	return c.deliver(ctx, m, libnccl.Op{Verb: call.Recv, Dst: m.Buffer.Ptr})
}

// deliver takes the locks of both ends, the lower world rank's first, so that messages
// cannot wait for each other in a circle. With both held, NCCL has only this message to
// match. It goes on a link of the two ranks, because making one for all takes all ranks.
func (c *communicator) deliver(ctx context.Context, m *gpu.Message, op libnccl.Op) (err error) {
	own, peer := c.info.Members[c.info.Rank], c.info.Members[m.Peer]
	key, theirs := linkKey{m.GPU, hashMembers(own, peer), 0}, uint64(0)
	if own.World < peer.World {
		err = m.Hear(ctx, nil) // nobody may hold its lock while it waits for a late rank
	} else {
		key.members, key.rank = hashMembers(peer, own), 1
		if err = m.Tell(ctx, nil); err == nil {
			err = m.Hear(ctx, gpu.BytesOf(&theirs))
		}
	}
	if err != nil {
		return err
	}
	if err := c.lock.lock(ctx); err != nil {
		return err
	}
	defer c.lock.unlock()
	s := c.share(key)
	defer func() { err = s.finish(m.GPU, m.Stream, err) }()
	id, err := c.agreeOnLink(ctx, m, key.rank, s.id(), theirs)
	if err != nil {
		return err
	}
	op.Count, op.Type, op.Peer = m.Buffer.Len, elem.Uint8, 1-key.rank
	return confirmed(ctx, m, op.Verb == call.Recv, func(ctx context.Context) error {
		if id != (libnccl.ID{}) {
			if err := s.replace(ctx, c.library, key, id, 2); err != nil {
				return err
			}
		}
		return s.link.run(ctx, m.Stream, []step{{ops: []libnccl.Op{op}}})
	})
}

// agreeOnLink returns the id of a new link, or zero if both ends have the same. Rank 0 of
// the pair names its link, and rank 1, which has heard that as theirs, decides.
func (c *communicator) agreeOnLink(ctx context.Context, m *gpu.Message, rank int, own, theirs uint64) (id libnccl.ID, err error) {
	if rank == 0 {
		if err := m.Tell(ctx, gpu.BytesOf(&own)); err != nil {
			return id, err
		}
		err = m.Hear(ctx, gpu.BytesOf(&id))
		return id, err
	}
	if own == 0 || own != theirs {
		if id, err = newID(c.library, m.GPU); err != nil {
			return id, err
		}
	}
	return id, m.Tell(ctx, gpu.BytesOf(&id))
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
