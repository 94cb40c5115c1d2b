package gpu

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// ChunkBytes is the most that a staged call moves each way in one round. Only
// tests change it.
var ChunkBytes = 4 << 20

// piece is device memory that a transfer sends or receives.
type piece struct {
	ptr   driver.Ptr
	bytes int
	skip  bool // it has its place in a chunk, but is not copied
}

// transfer is a rank's part in a staged call. Round r takes the r-th window of
// every piece.
type transfer struct {
	out, in []piece
	// All ranks agree on the most pieces that any has, and the longest's bytes.
	pieces, longest int
	// inPlace puts the chunk that arrives where the one that leaves is, so that the
	// host works in its cache.
	inPlace bool
}

func (t *transfer) window() int { return ChunkBytes / t.pieces &^ (vectorBytes - 1) }

// chunk is one window of each piece, packed in pinned memory.
type chunk struct {
	data   []byte
	pieces []piece
}

func (t *transfer) chunk(pieces []piece, round int, slot []byte) chunk {
	c := chunk{pieces: make([]piece, len(pieces))}
	start, total := round*t.window(), 0
	for i, p := range pieces {
		c.pieces[i] = piece{p.ptr + driver.Ptr(start), max(0, min(t.window(), p.bytes-start)), p.skip}
		total += c.pieces[i].bytes
	}
	c.data = slot[:total]
	return c
}

func (c chunk) counts(t elem.Type) []int {
	counts := make([]int, len(c.pieces))
	for i, p := range c.pieces {
		counts[i] = p.bytes / t.Size()
	}
	return counts
}

// relay runs exchange on each round's chunks, while the GPU downloads the next
// and uploads the last.
func (c *Context) relay(t transfer, exchange func(out, in chunk) error) (err error) {
	if t.longest == 0 {
		return nil
	}
	l, err := c.lanes.get(c)
	if err != nil {
		return err
	}
	defer func() {
		err = c.Finish(l.up.stream, c.Finish(l.down.stream, err))
		c.lanes.put(l)
	}()
	download := func(host []byte, p driver.Ptr, s driver.Stream) error { return c.Download(host, p, s) }
	upload := func(host []byte, p driver.Ptr, s driver.Stream) error { return c.Upload(p, host, s) }
	rounds := (t.longest + t.window() - 1) / t.window()

	landing := &l.up.slots
	if t.inPlace {
		landing = &l.down.slots
	}
	next := t.chunk(t.out, 0, l.down.slots[0])
	if err := l.down.start(0, next, download); err != nil {
		return err
	}
	for round := range rounds {
		slot, nextSlot, out := round%numSlots, (round+1)%numSlots, next
		if round+1 >= numSlots {
			if err := l.up.await(nextSlot); err != nil {
				return err
			}
		}
		next = t.chunk(t.out, round+1, l.down.slots[nextSlot])
		if err := cmp.Or(l.down.start(nextSlot, next, download), l.down.await(slot)); err != nil {
			return err
		}
		in := t.chunk(t.in, round, landing[slot])
		if err := exchange(out, in); err != nil {
			return err
		}
		if err := l.up.start(slot, in, upload); err != nil {
			return err
		}
	}
	return nil
}

// A chunk is being downloaded, one exchanged, and one uploaded.
const numSlots = 3

// lane is what one staged call needs.
type lane struct{ down, up conveyor }

// conveyor copies in one direction, through pinned memory.
type conveyor struct {
	ctx    driver.Context
	stream driver.Stream
	pinned []byte
	slots  [numSlots][]byte
	copied [numSlots]driver.Event
}

func (v *conveyor) open(ctx driver.Context) (err error) {
	v.ctx = ctx
	if v.stream, err = ctx.NewStream(); err != nil {
		return err
	}
	if v.pinned, err = ctx.AllocPinned(numSlots * ChunkBytes); err != nil {
		return err
	}
	for i := range v.slots {
		v.slots[i] = v.pinned[i*ChunkBytes:][:ChunkBytes]
		if v.copied[i], err = ctx.NewEvent(); err != nil {
			return err
		}
	}
	return nil
}

// close frees as much as open made.
func (v *conveyor) close() (err error) {
	for _, e := range v.copied {
		if e != 0 {
			err = errors.Join(err, v.ctx.CloseEvent(e))
		}
	}
	if v.pinned != nil {
		err = errors.Join(err, v.ctx.FreePinned(v.pinned))
	}
	if v.stream != 0 {
		err = errors.Join(err, v.ctx.CloseStream(v.stream))
	}
	return err
}

func (v *conveyor) start(slot int, c chunk, move func(host []byte, p driver.Ptr, s driver.Stream) error) error {
	if len(c.data) == 0 {
		return nil
	}
	rest := c.data
	for _, p := range c.pieces {
		if p.bytes > 0 && !p.skip {
			if err := move(rest[:p.bytes], p.ptr, v.stream); err != nil {
				return err
			}
		}
		rest = rest[p.bytes:]
	}
	return v.ctx.Record(v.copied[slot], v.stream)
}

func (v *conveyor) await(slot int) error {
	return Poll(context.Background(), func() (bool, error) { return v.ctx.EventDone(v.copied[slot]) })
}

// lanes keeps a Context's idle lanes until it closes: pinning memory takes
// milliseconds, and freeing it stalls the GPU.
type lanes struct {
	mu   sync.Mutex
	idle []*lane
}

func (ls *lanes) get(c *Context) (*lane, error) {
	ls.mu.Lock()
	if n := len(ls.idle); n > 0 {
		l := ls.idle[n-1]
		ls.idle = ls.idle[:n-1]
		ls.mu.Unlock()
		return l, nil
	}
	ls.mu.Unlock()
	l := new(lane)
	if err := cmp.Or(l.down.open(c), l.up.open(c)); err != nil {
		return nil, errors.Join(err, l.down.close(), l.up.close())
	}
	return l, nil
}

func (ls *lanes) put(l *lane) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.idle = append(ls.idle, l)
}

func (ls *lanes) close() (err error) {
	for _, l := range ls.idle {
		err = errors.Join(err, l.down.close(), l.up.close())
	}
	return err
}
