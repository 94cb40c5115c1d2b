package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/cudriver"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

// againstNCCL alternates our allreduce with ncclAllReduce on a communicator of its own.
func (b *bench) againstNCCL() {
	gpu, err := cudriver.System{}.Open(0)
	b.err = cmp.Or(b.err, err, libnccl.System{}.Load())
	if b.err != nil {
		return
	}
	defer gpu.Close()
	b.err = gpu.Do(func() (err error) {
		id := make([]libnccl.ID, 1)
		if b.c.Rank() == 0 {
			id[0], err = libnccl.System{}.NewID()
		}
		stream, streamErr := gpu.NewStream()
		if err := cmp.Or(err, streamErr, engine.Broadcast(b.ctx, b.c, elem.Bytes(id), 0)); err != nil {
			return err
		}
		comm, err := libnccl.System{}.Join(id[0], b.c.Rank(), b.c.Size())
		if err != nil {
			return err
		}
		b.err = awaitHost(comm)
		for _, bytes := range []int{1 << 10, largest} {
			y := driver.Ptr(b.y.Ptr())
			op := libnccl.Op{Verb: call.AllReduce, Dst: y, Src: y, Count: bytes / 4, Type: elem.Float32, Op: elem.Sum}
			times := b.median(b.allReduce(bytes, engine.Sum), func() error {
				err := cmp.Or(comm.Queue([]libnccl.Op{op}, stream), awaitHost(comm))
				for done := false; !done && err == nil; {
					done, err = gpu.StreamDone(stream)
				}
				return err
			})
			b.report("ncclAllReduce", bytes, times[1], "")
			b.report("allreduce", bytes, times[0], fmt.Sprintf("%.3f times as long", times[0].Seconds()/times[1].Seconds()))
		}
		return cmp.Or(b.err, b.c.Barrier(b.ctx), comm.Abort())
	})
}

func awaitHost(comm libnccl.Comm) error {
	for {
		if err := comm.State(); !errors.Is(err, libnccl.ErrInProgress) {
			return err
		}
	}
}
