package runtime

import (
	"cmp"
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/gpu"
)

// Recv returns once a message has matched. Its data arrives in the order of s.
func (s *Stream) Recv(ctx context.Context, c *comm.Comm, buf Extent, from, tag int) (call.Status, error) {
	in, err := s.post(ctx, c, call.Spec{Verb: call.Recv, Root: from, Tag: tag}, buf)
	if err != nil {
		return call.Status{}, err
	}
	if err := in.matched.Wait(); err != nil {
		return call.Status{}, in.holder.release(err)
	}
	return in.status, s.carry(ctx, in)
}

// SendRecv moves two messages at once. It returns when Recv would.
func (s *Stream) SendRecv(ctx context.Context, c *comm.Comm, dst, src Extent, from, recvTag, to, sendTag int) (call.Status, error) {
	receiving, withdraw := context.WithCancel(cmp.Or(ctx, context.Background()))
	defer withdraw()
	in, err := s.post(receiving, c, call.Spec{Verb: call.Recv, Root: from, Tag: recvTag}, dst)
	if err != nil {
		return call.Status{}, err
	}
	var ends []*end // if one end fails, the other's peer may be waiting all the same
	out, sendErr := s.post(ctx, c, call.Spec{Verb: call.Send, Root: to, Tag: sendTag}, src)
	if sendErr == nil {
		ends = append(ends, out)
	} else {
		withdraw()
	}
	if err = in.matched.Wait(); err == nil {
		ends = append(ends, in)
	} else {
		err = in.holder.release(err)
	}
	if ends != nil {
		err = cmp.Or(err, s.carry(cmp.Or(ctx, context.Background()), ends...))
	}
	return in.status, cmp.Or(sendErr, err)
}

// Message queues a Send or a Recv without waiting for its match.
func (s *Stream) Message(ctx context.Context, c *comm.Comm, spec call.Spec, buf Extent, status *call.Status) error {
	e, err := s.post(ctx, c, spec, buf)
	if err != nil {
		return err
	}
	e.report = status
	return s.carry(ctx, e)
}

// end is one end of a message.
type end struct {
	stream  *Stream
	comm    *comm.Comm
	spec    call.Spec
	group   *group
	holder  *holder
	message gpu.Message
	ticket  *ticket
	matched *async.Request // ends when the ticket has been sent or received
	status  call.Status
	report  *call.Status // gets a copy of status, if set
}

// post sends or awaits a message's ticket, so that messages match in the order
// of the calls, whatever their streams do.
func (s *Stream) post(ctx context.Context, c *comm.Comm, spec call.Spec, buf Extent) (*end, error) {
	h := s.newHolder()
	buffer := h.hold("buf", buf)
	if spec.Verb == call.Send {
		spec = onDevice(spec, Extent{Type: buf.Type}, buf)
	} else {
		spec = onDevice(spec, buf, Extent{})
	}
	g, err := s.begin(c, h)
	if err != nil {
		return nil, h.release(c.Refuse(spec, err))
	}
	s.mu.Unlock()
	e := &end{stream: s, comm: c, group: g, holder: h, message: gpu.Message{Peer: spec.Root, Buffer: buffer, GPU: h.gpu, Stream: s.handle, Comm: c}}
	if spec.Verb == call.Send {
		e.ticket = new(g.newTicket(buffer.Len))
		spec.Src = gpu.BytesOf(e.ticket)
	} else {
		e.ticket = new(ticket)
		spec.Dst = gpu.BytesOf(e.ticket)
	}
	e.spec, e.matched = spec, c.Start(ctx, &spec, &e.status)
	if _, err := e.matched.Test(); err != nil {
		return nil, h.release(err)
	}
	return e, nil
}

// carry queues the data of a message, or of a send and a receive that move at once.
func (s *Stream) carry(ctx context.Context, ends ...*end) error {
	if err := s.lock(); err != nil {
		for _, e := range ends {
			err = e.finish(err)
		}
		return err
	}
	if len(ends) == 1 {
		return s.pushAndUnlock(&step{cancelled: ctx.Done(), work: func() error { return ends[0].move(ctx) }})
	}
	out, in := ends[0], ends[1]
	both := func() error {
		sent := async.Go(func() error { return out.move(ctx) })
		return cmp.Or(in.move(ctx), sent.Wait())
	}
	return s.pushAndUnlock(&step{cancelled: ctx.Done(), work: func() error {
		m, moved := &out.message, false
		if !m.Buffer.Overlaps(in.message.Buffer) {
			return both()
		}
		err := m.GPU.WithCopy(m.Buffer, m.Stream, func(snapshot gpu.Buffer) error {
			m.Buffer, moved = snapshot, true
			return both()
		})
		if !moved {
			return in.finish(out.finish(err))
		}
		return err
	}})
}

func (e *end) move(ctx context.Context) error {
	if err := e.matched.Wait(); err != nil {
		return e.holder.release(err)
	}
	if e.spec.Verb == call.Send {
		if err := e.stream.refuseAfterFailure(); err != nil {
			return e.holder.release(e.comm.Fail(e.spec.Operation(), err))
		}
	}
	defer startRange(e.spec.Operation()).end()
	ctx, stop := gpu.Either(ctx, e.comm.Alive())
	defer stop()
	if err := e.stream.await(ctx, ctx); err != nil {
		return e.finish(err)
	}
	if e.spec.Verb == call.Send {
		return e.finish(e.group.send(ctx, *e.ticket, e.message))
	}
	if e.report != nil {
		*e.report = e.status
	}
	e.message.Peer = e.status.Source
	return e.finish(e.group.receive(ctx, *e.ticket, e.message))
}

// finish ends a message whose ticket has gone through. If that is a failure, the
// other end would wait in vain, so the communicator fails.
func (e *end) finish(err error) error {
	if err != nil && !errors.Is(err, fault.ErrPeerLost) {
		err = e.comm.Fail(e.spec.Operation(), err)
	}
	return e.holder.release(err)
}
