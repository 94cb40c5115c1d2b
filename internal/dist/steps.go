package dist

import (
	"context"
	"runtime"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
)

// Step makes the collectives of a call that has several.
type Step struct {
	nested call.Runner // of a call on the host

	// On a device each is a call of its own, under the name of the whole.
	comm         *comm.Comm
	name, detail string
}

// Run makes one collective, on buffers in s. It counts no bytes.
func (st Step) Run(ctx context.Context, s device.Space, spec call.Spec, dst, src device.Memory) error {
	if st.nested != nil {
		_, err := st.nested.Run(ctx, device.NewCall(s, spec, dst, src).Spec)
		return err
	}
	spec.Name, spec.Detail, spec.Uncounted = st.name, st.detail, true
	return s.Run(ctx, st.comm, device.NewCall(s, spec, dst, src), nil)
}

// Steps is the work of such a call, on matrices in s.
type Steps func(ctx context.Context, s device.Space, step Step) error

// Run does the work as one call on c, which whole describes. No other call comes between
// the steps.
//
// On the host they share one exclusive slot. On a device each step is only queued, so
// all have their slots when Run returns.
func (work Steps) Run(ctx context.Context, c *comm.Comm, s device.Space, whole call.Spec) error {
	return work.run(ctx, c, s, whole, nil)
}

// run is Run on a communicator that closes when one of the owners is collected.
func (work Steps) run(ctx context.Context, c *comm.Comm, s device.Space, whole call.Spec, owners []*Grid) error {
	if s == device.Host {
		return c.Exclusive(ctx, whole, work.onHost)
	}
	err := work(ctx, s, Step{comm: c, name: whole.Operation(), detail: whole.Detail})
	if err != nil {
		// Peers must not wait for the steps that this rank will not make.
		return c.Refuse(whole, err)
	}
	// This counts the call, and gives peers its signature if no step has. No stream
	// waits for it, so it may outlive ctx.
	_, err = c.StartExclusive(context.WithoutCancel(ctx), whole, func(context.Context, call.Runner) error {
		runtime.KeepAlive(owners) // until the steps have ended
		return nil
	}).Test()
	return err
}

// start is run without waiting.
func (work Steps) start(ctx context.Context, c *comm.Comm, s device.Space, whole call.Spec, owners []*Grid) *async.Request {
	if s == device.Host {
		return c.StartExclusive(ctx, whole, work.onHost)
	}
	return device.StartOnFork(ctx, s, c, whole, func(fork device.Space) error { return work.run(ctx, c, fork, whole, owners) })
}

func (work Steps) onHost(ctx context.Context, nested call.Runner) error {
	return work(ctx, device.Host, Step{nested: nested})
}

// PlaceOf goes in the signature of a call of several steps, which cannot set Spec.Device.
func PlaceOf(s device.Space) string {
	if s == device.Host {
		return "in host memory"
	}
	return "in device memory"
}
