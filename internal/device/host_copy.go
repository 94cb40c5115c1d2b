package device

import (
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

func (host) Copy(dst, src View) error {
	copyOnHost(dst, src)
	return nil
}

func copyOnHost(dst, src View) {
	JoinRows(&dst, &src)
	// The product's packing only moves bits, so it transposes every type of a float's size.
	switch packs := Transposes(dst, src) && dst.ColStep == 1 && src.RowStep == 1; {
	case dst.Type != src.Type:
		convertView(dst, src)
	case packs && dst.Type.Size() == 4:
		gemm.Copy(OnHost[float32](dst), OnHost[float32](src))
	case packs && dst.Type.Size() == 8:
		gemm.Copy(OnHost[float64](dst), OnHost[float64](src))
	default:
		copyView(dst, src)
	}
}

func copyView(dst, src View) {
	switch dst.Type.Size() {
	case 1:
		copyElements[[1]byte](dst, src)
	case 2:
		copyElements[[2]byte](dst, src)
	case 4:
		copyElements[[4]byte](dst, src)
	case 8:
		copyElements[[8]byte](dst, src)
	default:
		copyElements[[16]byte](dst, src)
	}
}

func copyElements[E any](dst, src View) {
	to, from := elem.Slice[E](dst.Bytes), elem.Slice[E](src.Bytes)
	// A tile's cache lines are used up before they are evicted, whichever way each side runs.
	height, width := dst.Rows, dst.Cols
	switch {
	case Transposes(dst, src):
		height, width = chunkLen, 32
	case dst.Cols < shortLoop && dst.Rows > dst.Cols:
		dst, src = dst.Transposed(), src.Transposed()
		height, width = dst.Rows, chunkLen
	}
	for top := 0; top < dst.Rows; top += height {
		for j := 0; j < dst.Cols; j += width {
			for i := top; i < min(top+height, dst.Rows); i++ {
				vector.CopyStrided(to[i*dst.RowStep+j*dst.ColStep:], dst.ColStep, from[i*src.RowStep+j*src.ColStep:], src.ColStep, min(width, dst.Cols-j))
			}
		}
	}
}

// convertView converts each row directly if the elements are adjacent and one type is
// Float32, and otherwise in chunks.
func convertView(dst, src View) {
	if dst.ColStep != 1 || src.ColStep != 1 || dst.Type != elem.Float32 && src.Type != elem.Float32 {
		convertInChunks(dst, src)
		return
	}
	to, from := dst.Type.Size(), src.Type.Size()
	for i := range dst.Rows {
		convertRun(dst.Type, dst.Bytes[i*dst.RowStep*to:][:dst.Cols*to], src.Type, src.Bytes[i*src.RowStep*from:])
	}
}

// convertInChunks gathers a few elements of src at a time, takes them through float32, and
// scatters them to dst.
func convertInChunks(dst, src View) {
	var packed [chunkLen]float64
	var single [chunkLen]float32
	room := HostMemory(elem.Bytes(packed[:]))
	for i := range dst.Rows {
		for j := 0; j < dst.Cols; j += chunkLen {
			n := min(chunkLen, dst.Cols-j)
			row, cols := Range{i, 1, 1}, Range{j, 1, n}
			copyView(Packed(room, src.Type, 1, n), src.Select(row, cols))
			if src.Type == elem.Float64 && dst.Type != elem.Float32 {
				vector.RoundToOdd(single[:n], packed[:])
			} else {
				convertRun(elem.Float32, elem.Bytes(single[:n]), src.Type, room.Bytes)
			}
			converted := Packed(room, dst.Type, 1, n)
			convertRun(dst.Type, converted.Bytes, elem.Float32, elem.Bytes(single[:]))
			copyView(dst.Select(row, cols), converted)
		}
	}
}

// convertRun fills dst with adjacent elements. One of the types is Float32.
func convertRun(dstType elem.Type, dst []byte, srcType elem.Type, src []byte) {
	switch {
	case dstType == elem.Float16:
		vector.ToFloat16(elem.Slice[elem.Float16Bits](dst), elem.Slice[float32](src))
	case dstType == elem.BFloat16:
		vector.ToBFloat16(elem.Slice[elem.BFloat16Bits](dst), 1, elem.Slice[float32](src))
	case dstType == elem.Float64:
		vector.Convert(elem.Slice[float64](dst), elem.Slice[float32](src))
	case srcType == elem.Float16:
		vector.FromFloat16(elem.Slice[float32](dst), elem.Slice[elem.Float16Bits](src))
	case srcType == elem.BFloat16:
		vector.FromBFloat16(elem.Slice[float32](dst), elem.Slice[elem.BFloat16Bits](src))
	case srcType == elem.Float64:
		vector.Convert(elem.Slice[float32](dst), elem.Slice[float64](src))
	default:
		copy(dst, src)
	}
}
