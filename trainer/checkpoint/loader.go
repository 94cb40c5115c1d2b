package checkpoint

import (
	"errors"
	"io"
	"os"

	"github.com/lbcomm/lbcomm/engine"
)

// A loader moves tensors from the files to their holders. Each byte is read once in the
// whole job, and the holders of a large tensor share the reading.
type loader struct {
	*collective
	file *os.File // the one last read
	sums map[*tensor]checksum

	read, sent, received, converted buffer
}

// minTaskChunks is the least that a reader takes of a tensor that it shares with others.
const minTaskChunks = 16

func (l *loader) run(tensors []*tensor) error {
	defer l.closeFile()
	rank := l.comm.Rank()
	plan := newSchedule(tensors, l.comm.Size(), func(t *tensor) int { return t.bytes() / (minTaskChunks * l.chunkBytes) })
	if err := plan.findHoldings(l.collective); err != nil {
		return err
	}
	l.sums = make(map[*tensor]checksum, len(plan[rank]))
	for r := range plan.rounds(rank, l.chunkBytes) {
		if err := l.round(r); err != nil {
			return err
		}
	}
	for _, t := range plan[rank] {
		l.sums[t.tensor] = l.sums[t.tensor].followedBy((t.elements() - t.hi) * t.Type.Size())
	}
	return l.verify(tensors)
}

func (l *loader) round(r round) error {
	if err := l.interrupted(); err != nil {
		return err
	}
	if r.own.task != nil {
		w, err := l.readChunk(r.own)
		if err != nil {
			return err
		}
		if err := l.deal(r.own, w); err != nil {
			return err
		}
	}
	for _, ch := range r.others {
		err := l.fill(ch, func(data []byte) error {
			_, err := engine.Recv(l.ctx, l.data, data, ch.agent, 0)
			return err
		})
		if err != nil {
			return err
		}
	}
	return l.wait()
}

// fill has produce write this rank's elements of a chunk, where they belong if possible.
func (l *loader) fill(ch chunk, produce func(data []byte) error) error {
	e, t := ch.task.mine, ch.task.Type
	in := e.region.within(ch.interval)
	if data := e.part.direct(in, t); data != nil {
		return produce(data)
	}
	data := l.received.take(in.len() * t.Size())
	if err := produce(data); err != nil {
		return err
	}
	return about(e.Name, e.part.write(in, data, t, &l.converted))
}

// inPlace returns the memory in which this rank keeps all of a chunk as the file does, or nil.
func inPlace(ch chunk) []byte {
	e := ch.task.mine
	if in := e.region.within(ch.interval); in.len() == ch.len() {
		return e.part.direct(in, ch.task.Type)
	}
	return nil
}

func (l *loader) readChunk(ch chunk) (w window, err error) {
	t := ch.task
	if l.file == nil || l.file.Name() != t.File {
		l.closeFile()
		if l.file, _, err = openRegular(t.File); err != nil {
			return w, err
		}
	}
	w = ch.window(inPlace(ch))
	if w.data == nil {
		w.data = l.read.take(ch.len() * w.size)
	}
	_, err = l.file.ReadAt(w.data, t.Offset+int64(ch.lo)*int64(w.size))
	if errors.Is(err, io.EOF) {
		err = invalid("%s is truncated: it ends within %q", t.File, t.Name)
	}
	if t.Summed {
		sum := l.sums[t.tensor]
		sum.add(w.data)
		l.sums[t.tensor] = sum
	}
	return w, err
}

func (l *loader) closeFile() {
	if l.file != nil {
		_ = l.file.Close() // it was only read
	}
}

// deal starts sending the holders their elements of a chunk, and then takes this rank's own.
func (l *loader) deal(ch chunk, w window) error {
	rank, total := l.comm.Rank(), 0
	for _, h := range ch.task.holdings {
		total += h.within(ch.interval).len()
	}
	room := l.sent.take(total * w.size)
	for _, h := range ch.task.holdings {
		n := h.within(ch.interval).len() * w.size
		if n == 0 || len(h.ranks) == 1 && h.ranks[0] == rank {
			continue
		}
		data := w.data
		if n < len(w.data) {
			data, room = room[:n], room[n:]
			h.gather(data, w)
		}
		for _, holder := range h.ranks {
			if holder != rank {
				l.requests = append(l.requests, engine.ISend(l.ctx, l.data, data, holder, 0))
			}
		}
	}
	e := ch.task.mine
	switch in := e.region.within(ch.interval); {
	case in.len() == 0 || inPlace(ch) != nil:
		return nil
	case in.len() == ch.len():
		return about(e.Name, e.part.write(in, w.data, ch.task.Type, &l.converted))
	}
	return l.fill(ch, func(data []byte) error {
		e.region.gather(data, w)
		return nil
	})
}

// verify joins the readers' checksums, and compares them with the saved ones.
func (l *loader) verify(tensors []*tensor) error {
	sums := make([]checksum, len(tensors))
	for i, t := range tensors {
		sums[i] = l.sums[t]
	}
	if err := engine.AllReduce(l.ctx, l.data, sums, sums, engine.Xor); err != nil {
		return err
	}
	for i, t := range tensors {
		if t.Summed && sums[i] != t.Sum {
			return invalid("%s is damaged: the checksum of %q is %08x, and was %08x when it was saved", t.File, t.Name, sums[i], t.Sum)
		}
	}
	return nil
}
