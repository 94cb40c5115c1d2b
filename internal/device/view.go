package device

import "github.com/lbcomm/lbcomm/internal/elem"

// Memory is Len bytes of a Space: Bytes on the host, or from Addr on a device.
// A device address may lie anywhere in an Alloc, or in another library's memory.
type Memory struct {
	Bytes []byte
	Addr  uintptr
	Len   int
}

// HostMemory returns b as Memory.
func HostMemory(b []byte) Memory { return Memory{Bytes: b, Len: len(b)} }

// Slice returns the n bytes from offset on.
func (m Memory) Slice(offset, n int) Memory {
	switch {
	case n == 0:
		return Memory{}
	case m.Bytes != nil:
		return HostMemory(m.Bytes[offset : offset+n])
	default:
		return Memory{Addr: m.Addr + uintptr(offset), Len: n}
	}
}

// View is a matrix whose element (i, j) lies i·RowStep + j·ColStep elements into
// Memory, which ends with the last of them. Steps are positive, unless a method says otherwise.
type View struct {
	Memory
	Type             elem.Type
	Rows, Cols       int
	RowStep, ColStep int
}

// Packed returns the row-major matrix without padding at the start of m.
func Packed(m Memory, t elem.Type, rows, cols int) View {
	return View{m.Slice(0, rows*cols*t.Size()), t, rows, cols, max(1, cols), 1}
}

// Empty reports whether v has no elements.
func (v View) Empty() bool { return v.Rows == 0 || v.Cols == 0 }

// Contiguous reports whether v's Memory is just its elements, in row-major order.
func (v View) Contiguous() bool {
	return v.Empty() || (v.Cols == 1 || v.ColStep == 1) && (v.Rows == 1 || v.RowStep == v.Cols)
}

// PackedLen returns the bytes in v's elements.
func (v View) PackedLen() int { return v.Rows * v.Cols * v.Type.Size() }

// Range is Count indices: First, First+Step, and so on.
type Range struct{ First, Step, Count int }

// Select returns the given rows and columns of v.
func (v View) Select(rows, cols Range) View {
	rowStep, colStep := v.RowStep*rows.Step, v.ColStep*cols.Step
	if rows.Count == 0 || cols.Count == 0 {
		return View{Memory{}, v.Type, rows.Count, cols.Count, rowStep, colStep}
	}
	return strided(v.Memory, v.Type, rows.First*v.RowStep+cols.First*v.ColStep, rows.Count, cols.Count, rowStep, colStep)
}

// strided returns the view, which is not empty, that starts first elements into m.
func strided(m Memory, t elem.Type, first, rows, cols, rowStep, colStep int) View {
	span := (rows-1)*rowStep + (cols-1)*colStep + 1
	return View{m.Slice(first*t.Size(), span*t.Size()), t, rows, cols, rowStep, colStep}
}

// Transposed returns vᵀ, which shares v's memory.
func (v View) Transposed() View { return View{v.Memory, v.Type, v.Cols, v.Rows, v.ColStep, v.RowStep} }

// Transposes reports whether a copy from src to dst reads down columns where it writes along
// rows, and both are long enough to be worth doing in tiles.
func Transposes(dst, src View) bool {
	return dst.Rows >= shortLoop && dst.Cols >= shortLoop && dst.ColStep < dst.RowStep && src.RowStep < src.ColStep
}

// Overlaps reports whether two row-major views of one memory share a byte of their elements.
func (v View) Overlaps(w View) bool {
	offset := v.Distance(w)
	if offset < 0 {
		v, w, offset = w, v, -offset
	}
	if v.Len == 0 || w.Len == 0 || offset >= v.Len {
		return false
	}
	step, width := v.RowStep*v.Type.Size(), v.Cols*v.Type.Size()
	otherStep, otherWidth := w.RowStep*w.Type.Size(), w.Cols*w.Type.Size()
	for i, first := 0, offset; i < w.Rows && first < v.Len; i, first = i+1, first+otherStep {
		if col := first % step; col < width || col+otherWidth > step {
			return true
		}
		if step == otherStep {
			break // every row of w falls in the same columns of v
		}
	}
	return false
}

// Distance returns how many bytes after v the view w starts, in the same Space.
func (v View) Distance(w View) int {
	offset, _ := elem.Distance(v.Bytes, w.Bytes)
	return offset + int(w.Addr-v.Addr)
}

// Is reports whether two views of one memory are the same elements in the same order.
func (v View) Is(w View) bool {
	return v.Distance(w) == 0 && v.Type == w.Type && v.Rows == w.Rows && v.Cols == w.Cols &&
		(v.Rows == 1 || v.RowStep == w.RowStep) && (v.Cols == 1 || v.ColStep == w.ColStep)
}

// Repeat returns v with the given shape, where a dimension of 1 grows by a step of 0.
func (v View) Repeat(rows, cols int) View {
	if v.Rows != rows {
		v.Rows, v.RowStep = rows, 0
	}
	if v.Cols != cols {
		v.Cols, v.ColStep = cols, 0
	}
	return v
}

// JoinRows makes one row of each view if all their rows lie end to end, so that narrow
// matrices get long loops.
func JoinRows(views ...*View) {
	for _, v := range views {
		if v.RowStep != v.Cols*v.ColStep {
			return
		}
	}
	for _, v := range views {
		v.Rows, v.Cols = min(1, v.Rows), v.Rows*v.Cols
	}
}
