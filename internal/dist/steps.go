package dist

import (
	"context"
	"runtime"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
)

// Step makes one collective of a call that has several, on buffers in s. It counts no bytes.
type Step func(ctx context.Context, s device.Space, spec call.Spec, dst, src device.Memory) error

// Steps is the work of such a call, on matrices in s.
type Steps func(ctx context.Context, s device.Space, step Step) error

// Run does the work as one call on c, which whole describes. No other call comes between
// the steps.
//
// On the host they share one exclusive slot. On a device each step is only queued, so
// all have their slots when Run returns.
func (work Steps) Run(ctx context.Context, c *comm.Comm, s device.Space, whole call.Spec) error {
	if s == device.Host {
		return c.Exclusive(ctx, whole, work.onHost)
	}
	err := work(ctx, s, func(ctx context.Context, s device.Space, spec call.Spec, dst, src device.Memory) error {
		spec.Name, spec.Detail, spec.Uncounted = whole.Operation(), whole.Detail, true
		return s.Run(ctx, c, device.NewCall(s, spec, dst, src), nil)
	})
	if err != nil {
		// Peers must not wait for the steps that this rank will not make.
		return c.Refuse(whole, err)
	}
	// This counts the call, and gives peers its signature if no step has. No stream
	// waits for it, so it may outlive ctx.
	_, err = c.StartExclusive(context.WithoutCancel(ctx), whole, func(context.Context, call.Runner) error {
		runtime.KeepAlive(work) // and so its grids, whose collection would close c under the steps
		return nil
	}).Test()
	return err
}

// start is Run without waiting.
func (work Steps) start(ctx context.Context, c *comm.Comm, s device.Space, whole call.Spec) *async.Request {
	if s == device.Host {
		return c.StartExclusive(ctx, whole, work.onHost)
	}
	return device.StartOnFork(ctx, s, c, whole, func(fork device.Space) error { return work.Run(ctx, c, fork, whole) })
}

func (work Steps) onHost(ctx context.Context, nested call.Runner) error {
	return work(ctx, device.Host, func(ctx context.Context, s device.Space, spec call.Spec, dst, src device.Memory) error {
		_, err := nested.Run(ctx, device.NewCall(s, spec, dst, src).Spec)
		return err
	})
}

// PlaceOf goes in the signature of a call of several steps, which cannot set Spec.Device.
func PlaceOf(s device.Space) string {
	if s == device.Host {
		return "in host memory"
	}
	return "in device memory"
}
