package device

import (
	"cmp"
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Call is a communication call and its buffers.
type Call struct {
	Spec     call.Spec
	Dst, Src Memory
}

// NewCall completes spec for buffers in s: with Dst and Src on the host, and
// with Device, DstLen and SrcLen elsewhere.
func NewCall(s Space, spec call.Spec, dst, src Memory) Call {
	if s == Host {
		spec.Dst, spec.Src = dst.Bytes, src.Bytes
	} else {
		size := spec.Type.Size()
		spec.Device, spec.DstLen, spec.SrcLen = true, dst.Len/size, src.Len/size
	}
	return Call{Spec: spec, Dst: dst, Src: src}
}

// StartOnFork is how a call on device memory becomes non-blocking: queue puts the blocking
// form on a fork of s, and the request ends when the fork has passed it.
func StartOnFork(ctx context.Context, s Space, c *comm.Comm, spec call.Spec, queue func(fork Space) error) *async.Request {
	if ctx == nil {
		return comm.Ended(c.Refuse(spec, fault.ErrNilContext))
	}
	fork, err := s.Fork()
	if err != nil {
		return comm.Ended(c.Refuse(spec, err))
	}
	err = queue(fork)
	return async.Go(func() error { return Failure(spec.Operation(), cmp.Or(err, fork.Join(ctx))) })
}

// Failure returns the error of a Space as an *OpError of the named operation, and nil for nil.
func Failure(op string, err error) error {
	if _, ok := errors.AsType[*fault.OpError](err); ok || err == nil {
		return err
	}
	return &fault.OpError{Op: op, Err: err}
}
