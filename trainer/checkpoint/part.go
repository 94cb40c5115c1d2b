package checkpoint

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/matrix"
)

// A buffer is host memory that is reused.
type buffer []uint64

// take returns n bytes that are aligned for any element. They are valid until the next take.
func (b *buffer) take(n int) []byte {
	if words := (n + 7) / 8; words > len(*b) {
		*b = make([]uint64, max(words, 2*len(*b)))
	}
	return elem.Bytes(*b)[:n]
}

// A part is the memory of an entry. Its elements are numbered row by row.
type part struct {
	space  device.Space
	stream matrix.Stream // nil on the host
	view   device.View
}

// direct returns the memory of some elements, or nil unless it is on the host, packed and of type t.
func (p part) direct(in interval, t elem.Type) []byte {
	if p.stream != nil || t != p.view.Type || !p.view.Contiguous() {
		return nil
	}
	return p.view.Bytes[in.lo*t.Size() : in.hi*t.Size()]
}

// read returns some elements: in p's own memory if possible, and otherwise in b.
func (p part) read(ctx context.Context, in interval, b *buffer) (data []byte, err error) {
	t := p.view.Type
	if data := p.direct(in, t); data != nil {
		return data, nil
	}
	data = b.take(in.len() * t.Size())
	switch {
	case p.stream == nil:
		return data, p.eachRectangle(in, device.HostMemory(data), t, p.pack)
	case p.view.Contiguous():
		return data, p.space.Download(ctx, data, p.view.Slice(in.lo*t.Size(), len(data)))
	}
	packed, err := p.space.Alloc(len(data))
	if err != nil {
		return nil, err
	}
	defer device.Free(p.space, packed, &err)
	if err := p.eachRectangle(in, packed, t, p.pack); err != nil {
		return nil, err
	}
	return data, p.space.Download(ctx, data, packed)
}

// write sets some elements to data, which is of type t. It may use b for converting.
func (p part) write(in interval, data []byte, t elem.Type, b *buffer) (err error) {
	if p.stream == nil {
		return p.eachRectangle(in, device.HostMemory(data), t, p.space.Copy)
	}
	if own := p.view.Type; own != t {
		converted := device.HostMemory(b.take(in.len() * own.Size()))
		err := device.Host.Copy(device.Packed(converted, own, 1, in.len()), device.Packed(device.HostMemory(data), t, 1, in.len()))
		if err != nil {
			return err
		}
		data, t = converted.Bytes, own
	}
	if p.view.Contiguous() {
		return p.space.Upload(p.view.Slice(in.lo*t.Size(), len(data)), data)
	}
	packed, err := p.space.Alloc(len(data))
	if err != nil {
		return err
	}
	defer device.Free(p.space, packed, &err)
	if err := p.space.Upload(packed, data); err != nil {
		return err
	}
	return p.eachRectangle(in, packed, t, p.space.Copy)
}

func (p part) pack(own, packed device.View) error { return p.space.Copy(packed, own) }

// eachRectangle cuts some elements into the end of a row, whole rows and the start of a row.
// It passes f each of those, and its place in packed, which holds elements of type t.
func (p part) eachRectangle(in interval, packed device.Memory, t elem.Type, f func(own, packed device.View) error) error {
	width := p.view.Cols
	for at := in.lo; at < in.hi; {
		rows := device.Range{First: at / width, Step: 1, Count: 1}
		cols := device.Range{First: at % width, Step: 1, Count: min(width-at%width, in.hi-at)}
		if cols.Count == width {
			rows.Count = (in.hi - at) / width
		}
		n := rows.Count * cols.Count
		place := packed.Slice((at-in.lo)*t.Size(), n*t.Size())
		if err := f(p.view.Select(rows, cols), device.Packed(place, t, rows.Count, cols.Count)); err != nil {
			return err
		}
		at += n
	}
	return nil
}

// syncStreams waits for the work on the entries' streams.
func syncStreams(ctx context.Context, entries []*entry) error {
	synced := map[device.Space]bool{}
	for _, e := range entries {
		if e.part.stream == nil || synced[e.part.space] {
			continue
		}
		synced[e.part.space] = true
		if err := e.part.stream.Sync(ctx); err != nil {
			return err
		}
	}
	return nil
}
