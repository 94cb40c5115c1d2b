package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
)

// Copy copies the local part of src to that of dst, which has the same shape and
// does not overlap it. Each may be on the host or on a device. A host src may be
// reused, and a host dst is filled, when Copy returns. Between two streams of one GPU
// the copy is ordered on both, and the host does not wait for it.
func Copy[T engine.Number](ctx context.Context, dst, src Matrix[T]) error {
	to, errDst := locate(dst)
	from, errSrc := locate(src)
	return copyLocal(ctx, to, from, cmp.Or(errDst, errSrc))
}

// copyLocal is the part of Copy that is the same for all types. bad is what is wrong so far.
func copyLocal(ctx context.Context, to, from located, bad error) error {
	switch {
	case bad != nil:
		return invalid("copy", bad)
	case to.Rows != from.Rows || to.Cols != from.Cols:
		return invalid("copy", fmt.Errorf("dst is %d×%d and src %d×%d; they must be alike", to.Rows, to.Cols, from.Rows, from.Cols))
	case to.Empty():
		return nil
	case !to.space.SharesMemory(from.space):
		return failure("copy", copyThroughHost(ctx, to, from))
	case to.Overlaps(from.View):
		return invalid("copy", errors.New("dst and src overlap"))
	case to.space != from.space:
		return failure("copy", copyBetweenStreams(to, from))
	}
	return failure("copy", to.space.Copy(to.View, from.View))
}

// copyBetweenStreams copies on dst's stream. src's waits for that, or its later work could
// change or reuse the memory too soon.
func copyBetweenStreams(dst, src located) error {
	if err := dst.space.Wait(src.space); err != nil {
		return err
	}
	if err := dst.space.Copy(dst.View, src.View); err != nil {
		return err
	}
	return src.space.Wait(dst.space)
}

// copyThroughHost copies to or from the host, or from one device to another.
func copyThroughHost(ctx context.Context, dst, src located) error {
	return src.withPacked(true, false, func(from device.Memory) error {
		return dst.withPacked(false, true, func(to device.Memory) error {
			switch {
			case src.space == device.Host:
				return dst.space.Upload(to, from.Bytes)
			case dst.space == device.Host:
				return src.space.Download(ctx, to.Bytes, from)
			}
			staged := make([]byte, from.Len)
			if err := src.space.Download(ctx, staged, from); err != nil {
				return err
			}
			return dst.space.Upload(to, staged)
		})
	})
}

// pack returns m's elements without padding: m's own memory if it has none, or
// else a temporary, which is filled if reads is set. Pass it to unpack afterwards.
func (m located) pack(reads bool) (device.Memory, error) {
	if m.Contiguous() {
		return m.Memory, nil
	}
	packed, err := m.space.Alloc(m.PackedLen())
	if err == nil && reads {
		if err = m.space.Copy(device.Packed(packed, m.Type, m.Rows, m.Cols), m.View); err != nil {
			device.Free(m.space, packed, &err)
		}
	}
	return packed, err
}

// unpack releases what pack returned, after copying it to m if writes is set and
// the work on it, whose outcome is err, succeeded.
func (m located) unpack(packed device.Memory, writes bool, err error) error {
	if m.Contiguous() {
		return err
	}
	if err == nil && writes {
		err = m.space.Copy(m.View, device.Packed(packed, m.Type, m.Rows, m.Cols))
	}
	device.Free(m.space, packed, &err)
	return err
}

func (m located) withPacked(reads, writes bool, work func(device.Memory) error) error {
	packed, err := m.pack(reads)
	if err != nil {
		return err
	}
	return m.unpack(packed, writes, work(packed))
}
