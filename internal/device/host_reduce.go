package device

import (
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/reduce"
)

func (h host) Fold(op elem.Op, terms View) (err error) {
	kernel, rowLen := reduce.For(terms.Type, op), terms.Cols*terms.Type.Size()
	row := func(i int) []byte { return terms.Bytes[i*rowLen:][:rowLen] }
	partial := HostMemory(row(0))
	if kernel.PartialSize > terms.Type.Size() {
		if partial, err = h.Alloc(terms.Cols * kernel.PartialSize); err != nil {
			return err
		}
		defer Free(h, partial, &err)
	}
	kernel.Fold(row(0), partial.Bytes, terms.Rows, row)
	return nil
}

const (
	// A batch is as many rows of a strip of columns as fit in batchBytes. Reducing a strip
	// combines whole batches, so its loops are long however narrow it is.
	batchBytes = 8 << 10
	// Beyond maxBatches a strip is halved, so rounding errors grow only with its logarithm.
	maxBatches  = 32
	maxHalvings = 40
	// From this length on, a column whose elements are adjacent is a strip of its own.
	// Shorter ones are transposed, at least leastTransposed at a time.
	longColumn      = 768
	leastTransposed = 16
)

// reducer reduces strips of columns on the host.
type reducer struct {
	Reduction
	partial elem.Type
	size    int // bytes in a partial result
	kernel  *reduce.Kernel
}

func (h host) Reduce(r Reduction, partials Memory, src View) (err error) {
	partial, width := r.Partial()
	if src.Rows == 0 {
		identity := r.Identity()
		for i := 0; i < partials.Len; i += partial.Type.Size() {
			copy(partials.Bytes[i:], identity[:partial.Type.Size()])
		}
		return nil
	}
	scratch, err := h.Alloc((maxHalvings + 2) * batchBytes)
	if err != nil {
		return err
	}
	defer Free(h, scratch, &err)
	x := reducer{r, partial.Type, width * partial.Type.Size(), reduce.For(partial.Type, partial.Op)}
	stripWidth := batchBytes / x.size
	switch {
	case src.RowStep == 1 && src.Rows >= longColumn:
		stripWidth = 1
	case src.ColStep > 1:
		stripWidth = max(leastTransposed, stripWidth/src.Rows)
	}
	for j := 0; j < src.Cols; j += stripWidth {
		strip := strided(src.Memory, src.Type, j*src.ColStep, src.Rows, min(stripWidth, src.Cols-j), src.RowStep, src.ColStep)
		if strip.Cols == 1 {
			strip.ColStep = strip.RowStep // which lets a copy take it as one row
		}
		rowLen := strip.Cols * x.size
		batch := x.combineBatches(&strip, 0, strip.Rows, scratch.Bytes)
		for rows := len(batch) / rowLen; rows > 1; {
			rows -= rows / 2
			batch = x.combine(scratch.Bytes, batch[:rows*rowLen], batch[rows*rowLen:])
		}
		copy(partials.Bytes[j*x.size:], batch)
	}
	return nil
}

// combineBatches combines those from row lo to hi-1 of a strip into one. That lies at the start
// of scratch, or in the strip.
func (x *reducer) combineBatches(strip *View, lo, hi int, scratch []byte) []byte {
	rows, rest := batchBytes/(strip.Cols*x.size), scratch[batchBytes:]
	if hi-lo > maxBatches*rows {
		middle := lo + ((hi-lo)/(2*rows)+1)*rows
		first := x.combineBatches(strip, lo, middle, scratch)
		return x.combine(scratch, first, x.combineBatches(strip, middle, hi, rest))
	}
	total := x.load(scratch, strip, lo, min(rows, hi-lo))
	for i := lo + rows; i < hi; i += rows {
		total = x.combine(scratch, total, x.load(rest, strip, i, min(rows, hi-i)))
	}
	return total
}

// combine returns a op b at the start of room, where a may lie too. b may be the shorter.
func (x *reducer) combine(room, a, b []byte) []byte {
	x.kernel.Combine(room[:len(b)], a, b, 0, 0)
	copy(room[len(b):], a[len(b):])
	return room[:len(a)]
}

// load returns some rows of a strip as packed partial results, in room unless they are so already.
func (x *reducer) load(room []byte, strip *View, first, rows int) []byte {
	n := rows * strip.Cols
	adjacent := (strip.Cols == 1 || strip.ColStep == 1) && (rows == 1 || strip.RowStep == strip.Cols)
	if adjacent && x.size == x.Type.Size() {
		return strip.Bytes[first*strip.RowStep*x.size:][:n*x.size]
	}
	from := strided(strip.Memory, x.Type, first*strip.RowStep, rows, strip.Cols, strip.RowStep, strip.ColStep)
	if x.Op == elem.Avg && x.Type.IsInteger() {
		copyOnHost(Packed(HostMemory(room), x.Type, rows, strip.Cols), from)
		spreadDigits(room[:n*x.size], x.Type)
	} else {
		copyOnHost(Packed(HostMemory(room), x.partial, rows, strip.Cols), from)
	}
	return room[:n*x.size]
}
