package matrix

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// A marshalHeader precedes the elements, row by row. All is in the host's byte
// order, so a host of the other order sees a wrong Magic. Checkpoints hold it, so
// the numbers of the types must not change.
type marshalHeader struct {
	Magic, Type uint32
	Rows, Cols  uint64
}

const marshalMagic = 0x316d626c // "lbm1"

// MarshalBinary returns m's dimensions and elements, which lets a value that holds
// matrices travel by lbcomm.Broadcast and its kin. m must be on the host.
func (m *Dense[T]) MarshalBinary() ([]byte, error) {
	if m.remote != nil {
		return nil, invalid("marshal", errOnDevice)
	}
	return marshal(elem.TypeOf[T](), m.rows, m.cols, m.stride, elem.Bytes(m.data))
}

func marshal(t elem.Type, rows, cols, stride int, elements []byte) ([]byte, error) {
	header := marshalHeader{marshalMagic, uint32(t), uint64(rows), uint64(cols)}
	data, err := binary.Append(make([]byte, 0, binary.Size(header)+rows*cols*t.Size()), binary.NativeEndian, header)
	if err != nil || cols == 0 {
		return data, err
	}
	for i := range rows {
		data = append(data, elements[i*stride*t.Size():][:cols*t.Size()]...)
	}
	return data, nil
}

// UnmarshalBinary makes m a host matrix in new memory, from what MarshalBinary
// returned for the same element type. m must not be on a device.
func (m *Dense[T]) UnmarshalBinary(data []byte) error {
	const op = "unmarshal"
	if m.remote != nil {
		return invalid(op, errOnDevice)
	}
	rows, cols, elements, err := unmarshal(elem.TypeOf[T](), data)
	if err != nil {
		return invalid(op, err)
	}
	*m = *NewDense[T](rows, cols, nil)
	copy(elem.Bytes(m.data), elements)
	return nil
}

// unmarshal checks that data is a matrix of type t, and takes it apart.
func unmarshal(t elem.Type, data []byte) (rows, cols int, elements []byte, err error) {
	var header marshalHeader
	n, err := binary.Decode(data, binary.NativeEndian, &header)
	if err != nil || header.Magic != marshalMagic || header.Type >= uint32(elem.NumTypes) || max(header.Rows, header.Cols) > math.MaxInt {
		return 0, 0, nil, errors.New("the data is not a matrix from MarshalBinary")
	}
	rows, cols, elements = int(header.Rows), int(header.Cols), data[n:]
	if found := elem.Type(header.Type); found != t {
		return 0, 0, nil, fmt.Errorf("the data is a matrix of %v, and this is one of %v", found, t)
	}
	if err := checkDims(t, rows, cols); err != nil {
		return 0, 0, nil, err
	}
	if want := rows * cols * t.Size(); len(elements) != want {
		return 0, 0, nil, fmt.Errorf("%d bytes for a %d×%d matrix of %v, which has %d", len(elements), rows, cols, t, want)
	}
	return rows, cols, elements, nil
}
