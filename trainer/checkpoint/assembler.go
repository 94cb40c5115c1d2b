package checkpoint

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// An assembler brings the chunks of tensors together at their agents, from the ranks that hold them.
//
// Of the ranks that hold the same region, one sends it and the others only its checksum.
// Regions that merely overlap are all sent, and the agent compares their elements.
type assembler struct {
	*collective
	plan    schedule
	tasks   []*task // this rank's
	trusted bool    // an earlier pass has found no gap and no difference, so this one looks for none

	spares map[*task]bool // where this rank holds a copy that another rank sends
	pieces []piece

	received, sent, assembled, checked buffer
	ones                               []byte
}

// A piece is what one holding has of a chunk.
type piece struct {
	*holding
	data []byte
}

// A gapError names an element that no rank holds.
type gapError struct {
	name     string
	row, col int
}

func (e gapError) Error() string {
	return fmt.Sprintf("no rank holds element (%d, %d) of %q", e.row, e.col, e.name)
}

// newAssembler returns an assembler whose tasks know their holdings.
func (c *collective) newAssembler(plan schedule) (*assembler, error) {
	return &assembler{collective: c, plan: plan, tasks: plan[c.comm.Rank()]}, plan.findHoldings(c)
}

// run passes use this rank's chunks in order, and serves the other agents. It fails if a tensor
// has a gap, or if copies differ.
func (a *assembler) run(use func(t *task, data []byte) error) error {
	if err := a.chooseSenders(); err != nil {
		return err
	}
	for r := range a.plan.rounds(a.comm.Rank(), a.chunkBytes) {
		data, err := a.round(r)
		if err == nil && r.own.task != nil {
			err = use(r.own.task, data)
		}
		if err != nil {
			return err
		}
	}
	return a.compareCopies()
}

// chooseSenders puts the sender first among the ranks of each holding, and tells them all.
func (a *assembler) chooseSenders() error {
	out := make([][]bool, len(a.plan))
	for i, t := range a.tasks {
		for _, h := range t.holdings {
			sender := slices.Index(h.ranks, a.comm.Rank())
			if sender < 0 {
				sender = (a.comm.Rank() + i) % len(h.ranks)
			}
			h.ranks[0], h.ranks[sender] = h.ranks[sender], h.ranks[0]
			for j, rank := range h.ranks {
				out[rank] = append(out[rank], j > 0 || h.unneeded)
			}
		}
	}
	in, err := exchange(a.collective, out)
	if err != nil {
		return err
	}
	a.spares = map[*task]bool{}
	for agent, tasks := range a.plan {
		for _, t := range tasks {
			if t.held() && pop(&in[agent]) {
				a.spares[t] = true
			}
		}
	}
	return nil
}

// round returns the elements of this rank's chunk, if it has one. They are valid until the next round.
func (a *assembler) round(r round) ([]byte, error) {
	if err := a.interrupted(); err != nil {
		return nil, err
	}
	if r.own.task != nil {
		a.startReceiving(r.own)
	}
	for _, ch := range r.others {
		if a.spares[ch.task] {
			continue
		}
		data, err := a.read(ch)
		if err != nil {
			return nil, err
		}
		if err := engine.Send(a.ctx, a.data, data, ch.agent, 0); err != nil {
			return nil, err
		}
	}
	if r.own.task == nil {
		return nil, nil
	}
	return a.collect(r.own)
}

// read returns this rank's elements of a chunk. They are valid until the next read.
func (a *assembler) read(ch chunk) ([]byte, error) {
	e := ch.task.mine
	data, err := e.part.read(a.ctx, e.region.within(ch.interval), &a.sent)
	return data, about(e.Name, err)
}

// startReceiving lists the pieces of this rank's chunk, and asks for those of other ranks.
func (a *assembler) startReceiving(ch chunk) {
	a.pieces = a.pieces[:0]
	size, total := ch.task.Type.Size(), 0
	for i := range ch.task.holdings {
		h := &ch.task.holdings[i]
		if n := h.within(ch.interval).len(); n > 0 && !h.unneeded {
			a.pieces = append(a.pieces, piece{holding: h})
			total += n
		}
	}
	room := a.received.take(total * size)
	for i := range a.pieces {
		if p := &a.pieces[i]; p.ranks[0] != a.comm.Rank() {
			n := p.within(ch.interval).len() * size
			p.data, room = room[:n], room[n:]
			a.requests = append(a.requests, engine.IRecv(a.ctx, a.data, p.data, p.ranks[0], 0, nil))
		}
	}
}

// collect waits for the pieces of this rank's chunk, and returns its elements.
func (a *assembler) collect(ch chunk) (data []byte, err error) {
	if i := slices.IndexFunc(a.pieces, func(p piece) bool { return p.data == nil }); i >= 0 {
		if a.pieces[i].data, err = a.read(ch); err != nil {
			return nil, err
		}
	}
	if err := a.wait(); err != nil {
		return nil, err
	}
	for _, p := range a.pieces {
		if len(p.ranks) > 1 && !a.trusted {
			p.sum.add(p.data)
		}
	}
	size := ch.task.Type.Size()
	if len(a.pieces) == 1 && len(a.pieces[0].data) == ch.len()*size {
		return a.pieces[0].data, nil
	}
	w := ch.window(a.assembled.take(ch.len() * size))
	for _, p := range a.pieces {
		p.scatter(w, p.data)
	}
	if a.trusted {
		return w.data, nil
	}
	return w.data, a.checkPieces(ch, w)
}

// checkPieces checks that the pieces of a chunk, which are joined in w, leave no gap and do not conflict.
func (a *assembler) checkPieces(ch chunk, w window) error {
	if len(a.ones) < ch.len() {
		a.ones = bytes.Repeat([]byte{1}, max(ch.len(), 2*len(a.ones)))
	}
	marks := window{a.checked.take(ch.len()), ch.lo, 1}
	clear(marks.data)
	total := 0
	for _, p := range a.pieces {
		p.scatter(marks, a.ones[:len(p.data)/w.size])
		total += len(p.data)
	}
	if gap := bytes.IndexByte(marks.data, 0); gap >= 0 {
		i, shape := ch.lo+gap, ch.task.Shape
		return gapError{ch.task.Name, i / product(shape[1:]), i / product(shape[2:]) % shape[1]}
	}
	if total > len(w.data) {
		return a.checkOverlaps(ch.task, w)
	}
	return nil
}

// checkOverlaps finds the pieces that later ones have overwritten with other bits.
func (a *assembler) checkOverlaps(t *task, w window) error {
	for i, p := range a.pieces {
		kept := a.checked.take(len(p.data))
		p.gather(kept, w)
		if bytes.Equal(kept, p.data) {
			continue
		}
		for _, later := range a.pieces[i+1:] {
			p.scatter(w, p.data)
			later.scatter(w, later.data)
			p.gather(kept, w)
			if !bytes.Equal(kept, p.data) {
				return a.mismatch(t, p.ranks[0], later.ranks[0], nil)
			}
		}
	}
	return nil
}

// compareCopies has each agent compare the spare copies with what it has got.
func (a *assembler) compareCopies() error {
	out := make([][]checksum, len(a.plan))
	for agent, tasks := range a.plan {
		for _, t := range tasks {
			if !a.spares[t] {
				continue
			}
			sum, err := a.checksumOf(t.mine, &a.sent)
			if err != nil {
				return err
			}
			out[agent] = append(out[agent], sum)
		}
	}
	in, err := exchange(a.collective, out)
	if err != nil {
		return err
	}
	var sums []checksum
	for _, t := range a.tasks {
		for _, h := range t.holdings {
			sums = append(sums[:0], h.sum)
			for _, rank := range h.ranks[1:] {
				sums = append(sums, pop(&in[rank]))
			}
			if d := vote.Count(sums, func(i int) int { return a.comm.WorldRank(h.ranks[i]) }); d != nil {
				return a.mismatch(t, h.ranks[d.Odd], h.ranks[d.Usual], d.Blamed)
			}
		}
	}
	return nil
}

// mismatch returns the error for two ranks whose copies differ. It blames the given world ranks, or else both.
func (a *assembler) mismatch(t *task, one, other int, blamed []int) error {
	one, other = a.comm.WorldRank(one), a.comm.WorldRank(other)
	if blamed == nil {
		blamed = []int{one, other}
	}
	return fault.New(fault.Mismatch, blamed, "ranks %d and %d hold different copies of %q", one, other, t.Name).On("")
}
