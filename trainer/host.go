package trainer

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
)

// hostReducer keeps buckets in engine.Alloc memory, which the ranks of a node reduce
// zero-copy. Each allreduce is a request.
type hostReducer struct {
	comm     *comm.Comm
	requests []*async.Request
}

func (h *hostReducer) alloc(bytes int) (device.Memory, error) {
	memory, err := h.comm.Alloc(bytes, 1)
	return device.HostMemory(memory), err
}

func (h *hostReducer) free(m device.Memory) error { return h.comm.Free(m.Bytes) }

func (*hostReducer) begin() {}

func (h *hostReducer) start(ctx context.Context, allReduces []device.Call) error {
	for i := range allReduces {
		h.requests = append(h.requests, h.comm.Start(ctx, &allReduces[i].Spec, nil))
	}
	return nil
}

// finish unpacks each bucket while the later ones travel.
func (h *hostReducer) finish(unpack func(from, to int) error) error {
	defer h.abandon()
	for i, request := range h.requests {
		if err := request.Wait(); err != nil {
			return err
		}
		if err := unpack(i, i+1); err != nil {
			return err
		}
	}
	return nil
}

func (h *hostReducer) abandon() {
	_ = async.WaitAll(h.requests...) // the communicator has the error
	h.requests = emptied(h.requests)
}

func (*hostReducer) awaitLastStep() error { return nil }
