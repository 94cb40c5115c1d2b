package device

import (
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

func (host) Copy(dst, src View) error {
	JoinRows(&dst, &src)
	if dst.Type == src.Type {
		copyView(dst, src)
	} else {
		convertView(dst, src)
	}
	return nil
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
	for i := range dst.Rows {
		vector.CopyStrided(to[i*dst.RowStep:], dst.ColStep, from[i*src.RowStep:], src.ColStep, dst.Cols)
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
