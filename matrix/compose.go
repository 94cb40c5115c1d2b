package matrix

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/future"
)

// step makes one collective of a composed call, on buffers in s. It counts no bytes.
type step func(ctx context.Context, s device.Space, spec call.Spec, dst, src device.Memory) error

// steps is the work of a composed call on matrices in s.
type steps func(ctx context.Context, s device.Space, do step) error

// compose makes a call of several steps, which no other call on port comes between.
//
// On the host the steps wait for their turn together. On a device each is only
// queued, so all have their places when compose returns.
func compose(ctx context.Context, port *comm.Comm, s device.Space, whole call.Spec, work steps) error {
	if s == device.Host {
		return port.Exclusive(ctx, whole, work.body)
	}
	err := work(ctx, s, func(ctx context.Context, s device.Space, spec call.Spec, dst, src device.Memory) error {
		spec.Name, spec.Detail, spec.Uncounted = nameOf(whole), whole.Detail, true
		return s.Run(ctx, port, device.NewCall(s, spec, dst, src), nil)
	})
	if err != nil {
		// Peers must not wait for the steps that this rank will not make.
		return port.Refuse(whole, err)
	}
	// This counts the call, and gives peers its signature if no step has. No stream
	// waits for it, so it may outlive ctx.
	_, err = port.StartExclusive(context.WithoutCancel(ctx), whole, func(context.Context, call.Runner) error { return nil }).Test()
	return err
}

// startCompose is compose without waiting.
func startCompose(ctx context.Context, port *comm.Comm, s device.Space, whole call.Spec, work steps) *async.Request {
	if s == device.Host {
		return port.StartExclusive(ctx, whole, work.body)
	}
	return startOnFork(ctx, s, port, whole, func(fork device.Space) error { return compose(ctx, port, fork, whole, work) })
}

func (work steps) body(ctx context.Context, inner call.Runner) error {
	return work(ctx, device.Host, func(ctx context.Context, s device.Space, spec call.Spec, dst, src device.Memory) error {
		_, err := inner.Run(ctx, device.NewCall(s, spec, dst, src).Spec)
		return err
	})
}

// startOnFork is how a device call becomes non-blocking: queue puts the blocking
// form on a fork of s, and the request ends when the fork has passed it.
func startOnFork(ctx context.Context, s device.Space, port *comm.Comm, spec call.Spec, queue func(fork device.Space) error) *async.Request {
	if ctx == nil {
		return ended(port.Refuse(spec, errNilContext))
	}
	fork, err := s.Fork()
	if err != nil {
		return ended(port.Refuse(spec, err))
	}
	err = queue(fork)
	return async.Go(func() error { return failure(nameOf(spec), cmp.Or(err, fork.Join(ctx))) })
}

func nameOf(spec call.Spec) string { return cmp.Or(spec.Name, spec.Verb.String()) }

// placeOf goes in the signature of a composed call, which cannot set Spec.Device.
func placeOf(s device.Space) string {
	if s == device.Host {
		return "in host memory"
	}
	return "in device memory"
}

func ended(err error) *async.Request { return (*async.Request)(future.Completed(err)) }
