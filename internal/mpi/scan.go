//go:build mpi

package mpi

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/kernel/reduce"
)

// scan takes the steps of the engine's own plan, with MPI's messages for frames.
// MPI_Scan would not keep the number rules.
func (c *communicator) scan(k *call.Call) error {
	if c.topology == nil {
		c.topology = schedule.NewTopology(c.rank, c.members) // as if each rank had a node to itself
	}
	kernel := reduce.For(k.Type, k.Op)
	c.plan.Build(c.topology, &schedule.Request{
		Verb: k.Verb, Count: k.Count, ElemSize: k.Type.Size(), PartialSize: kernel.PartialSize, Ordered: c.ordered && !k.Type.IsInteger(),
	})
	p := scanPass{c: c, kernel: kernel, elemSize: k.Type.Size()}
	p.spaces = [...][]byte{
		schedule.Src: k.Src, schedule.Dst: k.Dst,
		schedule.Scratch: c.scratch.bytes(c.plan.Scratch), schedule.Wire: c.result.bytes(schedule.MaxFrame),
	}
	for pass := range c.plan.Passes {
		p.start = pass * c.plan.Stride
		if err := p.run(); err != nil {
			return err
		}
	}
	return nil
}

// A scanPass is one pass of a scan's plan.
type scanPass struct {
	c        *communicator
	kernel   *reduce.Kernel
	spaces   [schedule.Wire + 1][]byte
	elemSize int
	start    int // in elements
}

// run makes each send together with the receive that follows it. A send may block, and one
// after the other they would take a time in proportion to the ranks.
func (p *scanPass) run() error {
	var send *schedule.Step
	for i := range p.c.plan.Steps {
		step := &p.c.plan.Steps[i]
		var receive *schedule.Step
		if step.A.Space == schedule.Wire { // in a scan, a frame is of lower ranks, and so never B
			receive = step
		}
		if err := p.exchange(send, receive); err != nil {
			return err
		}
		send = nil
		switch step.Action {
		case schedule.Send:
			send = step
		case schedule.Copy:
			place(p.operand(step, step.Out), p.operand(step, step.A))
		case schedule.Combine:
			p.kernel.Combine(p.operand(step, step.Out), p.operand(step, step.A), p.operand(step, step.B), step.Form(), p.c.plan.Folded)
		}
	}
	return p.exchange(send, nil)
}

// exchange moves the frames of two steps, either of which may be nil.
func (p *scanPass) exchange(send, receive *schedule.Step) error {
	if send == nil && receive == nil {
		return nil
	}
	c := p.c
	var in, out []byte
	c.receives, c.sends = c.receives[:0], c.sends[:0]
	if send != nil {
		out = p.operand(send, send.A)
		c.sends = c.appendParts(c.sends, c.plan.Peers[send.Peer], call.Span{Len: len(out)})
	}
	if receive != nil {
		in = p.operand(receive, receive.A)
		c.receives = c.appendParts(c.receives, receive.Peer, call.Span{Len: len(in)})
	}
	return c.comm.Exchange(in, c.receives, out, c.sends)
}

func (p *scanPass) operand(step *schedule.Step, ref schedule.Ref) []byte {
	size, offset := p.elemSize, ref.Offset
	if ref.Partial {
		size = p.kernel.PartialSize
	}
	if ref.Space == schedule.Src || ref.Space == schedule.Dst {
		offset += p.start * size
	}
	return p.spaces[ref.Space][offset:][:max(0, min(step.Count, step.Left-p.start))*size]
}
