package route

import (
	"context"
	"time"

	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/route/staged"
)

// mapTimeout is how long a receiver waits for the sender's process to let it map the
// message. After that it asks for staging, to which the communicator's deadline applies.
const mapTimeout = time.Second

// Send lets a receiver on the node fetch the data itself.
func (b *builtin) Send(ctx context.Context, m *gpu.Message) error {
	if !b.sameNode(m.Peer) {
		return staged.Send(ctx, m)
	}
	lock := gpu.NewBufferLock()
	defer lock.Close()
	own := m.GPU.Publish(lock, gpu.Buffer{}, m.Buffer, gpu.Buffer{}, true)
	if err := m.SendControl(ctx, gpu.BytesOf(&own)); err != nil {
		return err
	}
	var fetched bool
	if err := m.RecvControl(ctx, gpu.BytesOf(&fetched)); err != nil {
		return err
	}
	if !fetched {
		return staged.Send(ctx, m)
	}
	return m.SendControl(ctx, nil)
}

func (b *builtin) Receive(ctx context.Context, m *gpu.Message) error {
	if !b.sameNode(m.Peer) {
		return staged.Receive(ctx, m)
	}
	var sender gpu.Descriptor
	if err := m.RecvControl(ctx, gpu.BytesOf(&sender)); err != nil {
		return err
	}
	fetched, err := fetch(ctx, m, &sender)
	if err != nil {
		return err
	}
	if err := m.SendControl(ctx, gpu.BytesOf(&fetched)); err != nil {
		return err
	}
	if !fetched {
		return staged.Receive(ctx, m)
	}
	return m.RecvControl(ctx, nil) // the copy is right only if the sender has stayed
}

// fetch copies a message from its sender's memory, if that can be mapped. If the sender's call
// has failed it reports false too, and the next control message returns that failure.
func fetch(ctx context.Context, m *gpu.Message, sender *gpu.Descriptor) (fetched bool, _ error) {
	if sender.Private && !m.GPU.Owns(sender) {
		return false, nil
	}
	var access gpu.Access
	defer access.Release()
	start := time.Now()
	src, err := access.Map(m.GPU, sender, sender.Src, func() bool { return ctx.Err() == nil && time.Since(start) < mapTimeout })
	if err != nil {
		return false, nil //nolint:nilerr // staging needs no mapping
	}
	return true, m.GPU.Finish(m.Stream, m.GPU.Copy(m.Buffer.Ptr, src, m.Buffer.Len, m.Stream))
}
