package schedule

import (
	"errors"
	"fmt"
	"math/big"
)

// buffer is Src, Dst or Scratch: a part of a memory, which Src and Dst may share.
type buffer struct {
	*memory
	base, size int // in bytes
}

type message struct {
	count, left int
	partial     bool
	values      []stretch
	heard       *big.Int
	hops        int
	source      region
}

// region is the bytes of a memory that a frame was read from.
type region struct {
	*memory
	from, to int
}

// process is one rank of a simulation.
type process struct {
	plan       Plan
	buffers    [Wire]buffer
	pass, next int
	inbox      map[int]*[]message // by sender
	heard      *big.Int           // the ranks whose frames have reached it, directly or not; never changed in place
	runnable   bool

	waiting, mostWaiting int // frames in the inbox
	bytesSent            int
	hops                 int // in the longest chain of frames that has reached it
}

// simulator runs all ranks' plans on symbolic values, by the rules of plan.go.
// A rank runs until it blocks, and a Send waits until all its peers have room.
type simulator struct {
	terms
	elemSize, partialSize int
	ranks                 []process
	ready                 []int
}

func (s *simulator) run() error {
	for r := range s.ranks {
		s.ranks[r].inbox = map[int]*[]message{}
		s.ranks[r].heard = new(big.Int).SetBit(new(big.Int), r, 1)
		s.wake(r)
	}
	for len(s.ready) > 0 {
		r := s.ready[0]
		s.ready, s.ranks[r].runnable = s.ready[1:], false
		if err := s.advance(r); err != nil {
			p := &s.ranks[r]
			return fmt.Errorf("rank %d, pass %d, %s: %w", r, p.pass, formatStep(&p.plan, p.plan.Steps[p.next]), err)
		}
	}
	for r := range s.ranks {
		if p := &s.ranks[r]; p.pass < p.plan.Passes {
			return fmt.Errorf("deadlock: rank %d waits in pass %d to %s", r, p.pass, formatStep(&p.plan, p.plan.Steps[p.next]))
		} else if p.waiting > 0 {
			return fmt.Errorf("rank %d never receives %d frames", r, p.waiting)
		}
	}
	return nil
}

func (s *simulator) wake(r int) {
	if !s.ranks[r].runnable {
		s.ready, s.ranks[r].runnable = append(s.ready, r), true
	}
}

func (s *simulator) channel(from, to int) *[]message {
	queue := s.ranks[to].inbox[from]
	if queue == nil {
		queue = new([]message)
		s.ranks[to].inbox[from] = queue
	}
	return queue
}

func (s *simulator) advance(r int) error {
	p := &s.ranks[r]
	for ; p.pass < p.plan.Passes; p.pass, p.next = p.pass+1, 0 {
		for ; p.next < len(p.plan.Steps); p.next++ {
			step := &p.plan.Steps[p.next]
			count := min(step.Count, step.Left-p.pass*p.plan.Stride)
			if count <= 0 && p.pass > 0 {
				continue
			}
			if s.blocked(r, step) {
				return nil
			}
			if err := s.execute(r, step, count); err != nil {
				return err
			}
		}
		p.buffers[Scratch].extents = p.buffers[Scratch].extents[:0]
	}
	return nil
}

func receives(step *Step) bool { return step.A.Space == Wire || step.B.Space == Wire }

func (s *simulator) blocked(r int, step *Step) bool {
	if step.Action != Send {
		return receives(step) && len(*s.channel(step.Peer, r)) == 0
	}
	for _, peer := range s.ranks[r].plan.Peers[step.Peer:][:step.Fanout] {
		if len(*s.channel(r, peer)) == Buffered {
			return true
		}
	}
	return false
}

func (s *simulator) sizeOf(ref Ref) int {
	if ref.Partial {
		return s.partialSize
	}
	return s.elemSize
}

// checkForm checks what plan.go says of a step on its own.
func (s *simulator) checkForm(step *Step) error {
	switch {
	case step.Count < 0 || step.Left < step.Count:
		return errors.New("bad count")
	case step.Count*max(s.sizeOf(step.Out), s.sizeOf(step.A), s.sizeOf(step.B)) > MaxFrame:
		return errors.New("more than a frame")
	case step.Action == Send && (step.Fanout < 1 || receives(step)):
		return errors.New("bad send")
	case step.Action != Send && (step.Out.Space == Src || step.Out.Space == Wire):
		return errors.New("writes Src or Wire")
	case step.A.Space == Wire && step.B.Space == Wire:
		return errors.New("reads two frames")
	case step.Action == Copy && step.Out.Partial != step.A.Partial:
		return errors.New("copies between forms")
	}
	return nil
}

func (s *simulator) execute(r int, step *Step, count int) error {
	if err := s.checkForm(step); err != nil {
		return err
	}
	values, err := s.load(r, step, step.A, count)
	if err != nil {
		return err
	}
	p := &s.ranks[r]
	switch step.Action {
	case Send:
		for _, peer := range p.plan.Peers[step.Peer:][:step.Fanout] {
			if peer == r {
				return errors.New("sends to itself")
			}
			queue, to := s.channel(r, peer), &s.ranks[peer]
			*queue = append(*queue, message{step.Count, step.Left, step.A.Partial, values, p.heard, p.hops + 1, s.regionOf(p, step.A, count)})
			to.waiting++
			to.mostWaiting = max(to.mostWaiting, to.waiting)
			p.bytesSent += count * s.sizeOf(step.A)
			s.wake(peer)
		}
		return nil
	case Combine:
		upper, err := s.load(r, step, step.B, count)
		if err != nil {
			return err
		}
		values, err = s.combine(step, values, upper)
		if err != nil {
			return err
		}
	}
	at, err := s.address(p, step.Out, count)
	if err == nil && count > 0 {
		p.buffers[step.Out.Space].write(at, values, s.sizeOf(step.Out))
		err = s.checkZeroCopy(r, step, count)
	}
	return err
}

func (s *simulator) regionOf(p *process, ref Ref, count int) region {
	at, _ := s.address(p, ref, count)
	return region{p.buffers[ref.Space].memory, at, at + count*s.sizeOf(ref)}
}

// checkZeroCopy checks what Plan.Swaps promises, as the rank writes to Dst.
func (s *simulator) checkZeroCopy(r int, step *Step, count int) error {
	p := &s.ranks[r]
	if step.Out.Space != Dst || p.plan.Swaps && p.buffers[Src].memory == p.buffers[Dst].memory || len(s.ranks) > 32 {
		return nil
	}
	written := s.regionOf(p, step.Out, count)
	if step.Action == Copy && step.A.Space != Wire && s.regionOf(p, step.A, count) == written {
		return nil // the executor skips it
	}
	for _, peer := range p.plan.Peers {
		for _, m := range *s.channel(r, peer) {
			if m.source.memory == written.memory && max(m.source.from, written.from) < min(m.source.to, written.to) {
				return fmt.Errorf("writes over a frame that rank %d has not consumed", peer)
			}
		}
	}
	return nil
}

func (s *simulator) address(p *process, ref Ref, count int) (int, error) {
	at, size, buf := ref.Offset, s.sizeOf(ref), p.buffers[ref.Space]
	if ref.Space != Scratch {
		at += p.pass * p.plan.Stride * size
	}
	switch {
	case ref.Partial && ref.Space != Scratch:
		return 0, errors.New("a partial in the caller's buffer")
	case at < 0 || at+count*size > buf.size || at%size != 0:
		return 0, fmt.Errorf("%d elements at byte %d of %d", count, at, buf.size)
	}
	return buf.base + at, nil
}

func (s *simulator) load(r int, step *Step, ref Ref, count int) ([]stretch, error) {
	p := &s.ranks[r]
	if ref.Space == Wire {
		queue := s.channel(step.Peer, r)
		m := (*queue)[0]
		*queue = (*queue)[:copy(*queue, (*queue)[1:])]
		p.waiting, p.hops = p.waiting-1, max(p.hops, m.hops)
		s.wake(step.Peer)
		if p.pass == 0 {
			p.heard = new(big.Int).Or(p.heard, m.heard)
		}
		if m.count != step.Count || m.left != step.Left || m.partial != ref.Partial {
			return nil, fmt.Errorf("mismatch: got %d of %d, partial %t", m.count, m.left, m.partial)
		}
		return m.values, nil
	}
	at, err := s.address(p, ref, count)
	if err != nil {
		return nil, err
	}
	if step.Action != Send && p.buffers[ref.Space].memory == p.buffers[step.Out.Space].memory {
		out, _ := s.address(p, step.Out, count)
		overlap := at < out+count*s.sizeOf(step.Out) && out < at+count*s.sizeOf(ref)
		if overlap && (at != out || ref.Partial != step.Out.Partial) {
			return nil, errors.New("Out overlaps an operand")
		}
	}
	values, err := p.buffers[ref.Space].read(at, count, s.sizeOf(ref))
	for _, v := range values {
		if (s.formulas[v.term].kind == partialKind) != ref.Partial {
			return nil, errors.New("reads the wrong form")
		}
	}
	return values, err
}

func (s *simulator) combine(step *Step, lower, upper []stretch) ([]stretch, error) {
	kind := finishedKind
	if step.Out.Partial {
		kind = partialKind
	}
	var values []stretch
	for doneLower, doneUpper := 0, 0; len(lower) > 0 && len(upper) > 0; {
		a, b := lower[0], upper[0]
		if a.index+doneLower != b.index+doneUpper {
			return nil, errors.New("combines different elements")
		}
		for _, t := range []term{a.term, b.term} {
			if k := s.formulas[t].kind; k != inputKind && k != partialKind {
				return nil, errors.New("combines a stale or finished value")
			}
		}
		count := min(a.count-doneLower, b.count-doneUpper)
		values = append(values, stretch{s.of(formula{kind: kind, lower: a.term, upper: b.term}), a.index + doneLower, count})
		doneLower += count
		if doneLower == a.count {
			lower, doneLower = lower[1:], 0
		}
		doneUpper += count
		if doneUpper == b.count {
			upper, doneUpper = upper[1:], 0
		}
	}
	return values, nil
}
