package checkpoint

import "github.com/lbcomm/lbcomm/engine"

// A dealer moves the chunks of tensors from their agents to the ranks that are to hold them.
type dealer struct {
	*collective
	sent, received, converted buffer
}

// deal starts sending the holders their elements of a chunk, and then takes this rank's own.
// Where inPlace(ch) is not nil, it holds the chunk already.
func (d *dealer) deal(ch chunk, w window) error {
	rank, total := d.comm.Rank(), 0
	for _, h := range ch.task.holdings {
		total += h.within(ch.interval).len()
	}
	room := d.sent.take(total * w.size)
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
				d.requests = append(d.requests, engine.ISend(d.ctx, d.data, data, holder, 0))
			}
		}
	}
	e := ch.task.mine
	switch in := e.region.within(ch.interval); {
	case in.len() == 0 || inPlace(ch) != nil:
		return nil
	case in.len() == ch.len():
		return about(e.Name, e.part.write(in, w.data, ch.task.Type, &d.converted))
	}
	return d.fill(ch, func(data []byte) error {
		e.region.gather(data, w)
		return nil
	})
}

// receive takes this rank's elements of other agents' chunks, and ends the round.
func (d *dealer) receive(chunks []chunk) error {
	for _, ch := range chunks {
		err := d.fill(ch, func(data []byte) error {
			_, err := engine.Recv(d.ctx, d.data, data, ch.agent, 0)
			return err
		})
		if err != nil {
			return err
		}
	}
	return d.wait()
}

// fill has produce write this rank's elements of a chunk, where they belong if possible.
func (d *dealer) fill(ch chunk, produce func(data []byte) error) error {
	e, t := ch.task.mine, ch.task.Type
	in := e.region.within(ch.interval)
	if data := e.part.direct(in, t); data != nil {
		return produce(data)
	}
	data := d.received.take(in.len() * t.Size())
	if err := produce(data); err != nil {
		return err
	}
	return about(e.Name, e.part.write(in, data, t, &d.converted))
}

// inPlace returns the memory in which this rank keeps all of a chunk as the file does, or nil.
func inPlace(ch chunk) []byte {
	e := ch.task.mine
	if in := e.region.within(ch.interval); in.len() == ch.len() {
		return e.part.direct(in, ch.task.Type)
	}
	return nil
}
