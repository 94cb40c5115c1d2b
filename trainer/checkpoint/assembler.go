package checkpoint

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// A saver moves tensors from their holders to their writers' files.
//
// Of the ranks that hold the same region, one sends it and the others only its checksum.
// Regions that merely overlap are all sent, and the writer compares their elements.
type saver struct {
	*collective
	plan  schedule
	tasks []*task     // this rank's
	file  *tensorFile // nil if it has none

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

// run writes this rank's file, if it has one, and serves the other writers.
func (s *saver) run(fsys fileSystem, dir string) (summary fileSummary, err error) {
	if err := s.chooseSenders(); err != nil {
		return summary, err
	}
	if len(s.tasks) > 0 {
		s.file, err = createTensorFile(fsys, filepath.Join(dir, s.tasks[0].File), s.tasks)
		if err != nil {
			return summary, err
		}
		defer s.file.discardUnlessFinished()
	}
	for r := range s.plan.rounds(s.comm.Rank(), s.chunkBytes) {
		if err := s.round(r); err != nil {
			return summary, err
		}
	}
	if err := s.compareCopies(); err != nil || s.file == nil {
		return summary, err
	}
	return s.file.finish()
}

// chooseSenders puts the sender first among the ranks of each holding, and tells them all.
func (s *saver) chooseSenders() error {
	if err := s.plan.findHoldings(s.collective); err != nil {
		return err
	}
	out := make([][]bool, len(s.plan))
	for i, t := range s.tasks {
		for _, h := range t.holdings {
			sender := slices.Index(h.ranks, s.comm.Rank())
			if sender < 0 {
				sender = (s.comm.Rank() + i) % len(h.ranks)
			}
			h.ranks[0], h.ranks[sender] = h.ranks[sender], h.ranks[0]
			for j, rank := range h.ranks {
				out[rank] = append(out[rank], j > 0)
			}
		}
	}
	in, err := exchange(s.collective, out)
	if err != nil {
		return err
	}
	s.spares = map[*task]bool{}
	for writer, tasks := range s.plan {
		for _, t := range tasks {
			if t.held() && pop(&in[writer]) {
				s.spares[t] = true
			}
		}
	}
	return nil
}

func (s *saver) round(r round) error {
	if err := s.interrupted(); err != nil {
		return err
	}
	if r.own.task != nil {
		s.startReceiving(r.own)
	}
	for _, ch := range r.others {
		if s.spares[ch.task] {
			continue
		}
		data, err := s.read(ch)
		if err != nil {
			return err
		}
		if err := engine.Send(s.ctx, s.data, data, ch.agent, 0); err != nil {
			return err
		}
	}
	if r.own.task == nil {
		return nil
	}
	return s.write(r.own)
}

// read returns this rank's elements of a chunk. They are valid until the next read.
func (s *saver) read(ch chunk) ([]byte, error) {
	e := ch.task.mine
	data, err := e.part.read(s.ctx, e.region.within(ch.interval), &s.sent)
	return data, about(e.Name, err)
}

// startReceiving lists the pieces of this rank's chunk, and asks for those of other ranks.
func (s *saver) startReceiving(ch chunk) {
	s.pieces = s.pieces[:0]
	size, total := ch.task.Type.Size(), 0
	for i := range ch.task.holdings {
		h := &ch.task.holdings[i]
		if n := h.within(ch.interval).len(); n > 0 {
			s.pieces = append(s.pieces, piece{holding: h})
			total += n
		}
	}
	room := s.received.take(total * size)
	for i := range s.pieces {
		if p := &s.pieces[i]; p.ranks[0] != s.comm.Rank() {
			n := p.within(ch.interval).len() * size
			p.data, room = room[:n], room[n:]
			s.requests = append(s.requests, engine.IRecv(s.ctx, s.data, p.data, p.ranks[0], 0, nil))
		}
	}
}

// write waits for the pieces of this rank's chunk, and appends it to the file.
func (s *saver) write(ch chunk) (err error) {
	if i := slices.IndexFunc(s.pieces, func(p piece) bool { return p.data == nil }); i >= 0 {
		if s.pieces[i].data, err = s.read(ch); err != nil {
			return err
		}
	}
	if err := s.wait(); err != nil {
		return err
	}
	for _, p := range s.pieces {
		if len(p.ranks) > 1 {
			p.sum.add(p.data)
		}
	}
	data, err := s.assemble(ch)
	if err != nil {
		return err
	}
	ch.task.Sum.add(data)
	return s.file.append(data)
}

// assemble joins the pieces of a chunk, and checks that they leave no gap and do not conflict.
func (s *saver) assemble(ch chunk) ([]byte, error) {
	size := ch.task.Type.Size()
	if len(s.pieces) == 1 && len(s.pieces[0].data) == ch.len()*size {
		return s.pieces[0].data, nil
	}
	if len(s.ones) < ch.len() {
		s.ones = bytes.Repeat([]byte{1}, max(ch.len(), 2*len(s.ones)))
	}
	w, marks := ch.window(s.assembled.take(ch.len()*size)), window{s.checked.take(ch.len()), ch.lo, 1}
	clear(marks.data)
	total := 0
	for _, p := range s.pieces {
		p.scatter(w, p.data)
		p.scatter(marks, s.ones[:len(p.data)/size])
		total += len(p.data)
	}
	if gap := bytes.IndexByte(marks.data, 0); gap >= 0 {
		i, shape := ch.lo+gap, ch.task.Shape
		return nil, invalid("no rank holds element (%d, %d) of %q; the communicator must have all ranks that hold a part of it",
			i/product(shape[1:]), i/product(shape[2:])%shape[1], ch.task.Name)
	}
	if total > len(w.data) {
		return w.data, s.checkOverlaps(ch.task, w)
	}
	return w.data, nil
}

// checkOverlaps finds the pieces that later ones have overwritten with other bits.
func (s *saver) checkOverlaps(t *task, w window) error {
	for i, p := range s.pieces {
		kept := s.checked.take(len(p.data))
		p.gather(kept, w)
		if bytes.Equal(kept, p.data) {
			continue
		}
		for _, later := range s.pieces[i+1:] {
			p.scatter(w, p.data)
			later.scatter(w, later.data)
			p.gather(kept, w)
			if !bytes.Equal(kept, p.data) {
				return s.mismatch(t, p.ranks[0], later.ranks[0], nil)
			}
		}
	}
	return nil
}

// compareCopies has each writer compare the spare copies with what it has written.
func (s *saver) compareCopies() error {
	out := make([][]checksum, len(s.plan))
	for writer, tasks := range s.plan {
		for _, t := range tasks {
			if !s.spares[t] {
				continue
			}
			sum, err := s.sum(t.mine)
			if err != nil {
				return err
			}
			out[writer] = append(out[writer], sum)
		}
	}
	in, err := exchange(s.collective, out)
	if err != nil {
		return err
	}
	var sums []checksum
	for _, t := range s.tasks {
		for _, h := range t.holdings {
			sums = append(sums[:0], h.sum)
			for _, rank := range h.ranks[1:] {
				sums = append(sums, pop(&in[rank]))
			}
			if d := vote.Count(sums, func(i int) int { return s.comm.WorldRank(h.ranks[i]) }); d != nil {
				return s.mismatch(t, h.ranks[d.Odd], h.ranks[d.Usual], d.Blamed)
			}
		}
	}
	return nil
}

// sum returns the checksum of all that this rank holds of an entry.
func (s *saver) sum(e *entry) (sum checksum, err error) {
	n, step := e.region.held.len(), s.chunkBytes/e.Type.Size()
	for lo := 0; lo < n; lo += step {
		if err := s.interrupted(); err != nil {
			return 0, err
		}
		data, err := e.part.read(s.ctx, interval{lo, min(lo+step, n)}, &s.sent)
		if err != nil {
			return 0, about(e.Name, err)
		}
		sum.add(data)
	}
	return sum, nil
}

// mismatch returns the error for two ranks whose copies differ. It blames the given world ranks, or else both.
func (s *saver) mismatch(t *task, a, b int, blamed []int) error {
	a, b = s.comm.WorldRank(a), s.comm.WorldRank(b)
	if blamed == nil {
		blamed = []int{a, b}
	}
	return fault.New(fault.Mismatch, blamed, "ranks %d and %d hold different copies of %q", a, b, t.Name).On("")
}
