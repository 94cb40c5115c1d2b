package matrix

import (
	"errors"
	"fmt"

	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Matrix is a [Dense], or a [Dist] that stands for its local part.
type Matrix[T engine.Number] interface {
	Local() *Dense[T]
}

// Dense is a row-major matrix on one rank. The zero value is 0×0.
type Dense[T engine.Number] struct {
	rows, cols, stride int

	data []T // on the host: from the first element to the last

	remote *remote // nil on the host
	addr   uintptr
	owner  bool // whether Free releases remote's memory
}

// maxBytes bounds a local matrix, so that an absurd size is refused before the
// runtime dies of it.
const maxBytes = min(1<<40, int64(^uint(0)>>1))

func checkSigns(rows, cols int) error {
	if rows < 0 || cols < 0 {
		return fmt.Errorf("a %d×%d matrix; dimensions must not be negative", rows, cols)
	}
	return nil
}

func checkDims(t elem.Type, rows, cols int) error {
	if rows > 0 && int64(cols) > maxBytes/int64(t.Size())/int64(rows) {
		return fmt.Errorf("a %d×%d matrix of %v; one rank holds %d GiB at most", rows, cols, t, maxBytes>>30)
	}
	return checkSigns(rows, cols)
}

// invalid is the error of a local call that was passed something bad.
func invalid(op string, cause error) error {
	return &engine.OpError{Op: op, Err: fmt.Errorf("%w: %w", engine.ErrInvalid, cause)}
}

// failure is the error of a call whose Space returned err, which may be nil.
func failure(op string, err error) error { return device.Failure(op, err) }

// NewDense returns a host matrix that uses data, row by row, or zeros if data is
// nil. Like gonum's, it panics if a dimension is negative or data has not
// rows×cols elements; unlike gonum's, it may be empty.
func NewDense[T engine.Number](rows, cols int, data []T) *Dense[T] {
	if err := checkDims(elem.TypeOf[T](), rows, cols); err != nil {
		panic(invalid("matrix", err))
	}
	if data == nil {
		data = make([]T, rows*cols)
	}
	if len(data) != rows*cols {
		panic(invalid("matrix", fmt.Errorf("%d elements for a %d×%d matrix; pass %d, or nil", len(data), rows, cols, rows*cols)))
	}
	return &Dense[T]{rows: rows, cols: cols, stride: cols, data: data}
}

// FromGonum returns a matrix that shares the memory of m, which may be a view.
// A nil or empty m gives a 0×0 matrix.
func FromGonum(m *mat.Dense) *Dense[float64] {
	if m == nil || m.IsEmpty() {
		return new(Dense[float64])
	}
	raw := m.RawMatrix()
	return &Dense[float64]{rows: raw.Rows, cols: raw.Cols, stride: raw.Stride, data: raw.Data[:span(raw.Rows, raw.Cols, raw.Stride)]}
}

// ToGonum returns a gonum matrix that shares the memory of m, or nil if m is
// empty, as gonum has no such matrices. It panics if m is on a device.
func ToGonum(m *Dense[float64]) *mat.Dense {
	if m == nil || m.rows == 0 || m.cols == 0 {
		return nil
	}
	data, stride := m.Raw()
	shared := new(mat.Dense)
	shared.SetRawMatrix(blas64.General{Rows: m.rows, Cols: m.cols, Stride: stride, Data: data})
	return shared
}

// span returns the elements from a matrix's first to its last.
func span(rows, cols, stride int) int {
	if rows == 0 || cols == 0 {
		return 0
	}
	return (rows-1)*stride + cols
}

// Local returns m, which makes it a [Matrix].
func (m *Dense[T]) Local() *Dense[T] { return m }

// Dims returns the numbers of rows and columns.
func (m *Dense[T]) Dims() (rows, cols int) { return m.rows, m.cols }

// Raw returns m's memory: element (i, j) is data[i*stride+j]. It panics if m is
// on a device.
func (m *Dense[T]) Raw() (data []T, stride int) {
	if m.remote != nil {
		panic(errOnDevice)
	}
	return m.data, m.stride
}

// At returns element (i, j). It panics if that is out of range or on a device.
func (m *Dense[T]) At(i, j int) T { return m.data[m.index(i, j)] }

// Set sets element (i, j). It panics if that is out of range or on a device.
func (m *Dense[T]) Set(i, j int, v T) { m.data[m.index(i, j)] = v }

var errOnDevice = errors.New("matrix: the elements are on a device; Copy them to a host matrix, or pass Ptr to a kernel")

func (m *Dense[T]) index(i, j int) int {
	if m.remote != nil {
		panic(errOnDevice)
	}
	if uint(i) >= uint(m.rows) || uint(j) >= uint(m.cols) {
		panic(indexError{i, j, m.rows, m.cols})
	}
	return i*m.stride + j
}

// indexError formats lazily, so that At and Set can be inlined.
type indexError struct{ i, j, rows, cols int }

func (e indexError) Error() string {
	return fmt.Sprintf("matrix: element (%d, %d) of a %d×%d matrix", e.i, e.j, e.rows, e.cols)
}

// Slice returns a view of rows i to k-1 and columns j to l-1, which shares m's
// memory and may be empty. It panics if they are out of range.
func (m *Dense[T]) Slice(i, k, j, l int) *Dense[T] {
	if i < 0 || i > k || k > m.rows || j < 0 || j > l || l > m.cols {
		panic(fmt.Errorf("matrix: slice [%d:%d, %d:%d] of a %d×%d matrix", i, k, j, l, m.rows, m.cols))
	}
	return m.view(i*m.stride+j, k-i, l-j, m.stride)
}

// Reshape returns a view of m's elements, row by row, in another shape. It panics if their
// number differs, or if m's rows have gaps between them, as those of a Slice may.
func (m *Dense[T]) Reshape(rows, cols int) *Dense[T] {
	n := m.rows * m.cols
	if checkDims(elem.TypeOf[T](), rows, cols) != nil || rows*cols != n || span(m.rows, m.cols, m.stride) != n {
		panic(fmt.Errorf("matrix: reshape to %d×%d of a %d×%d matrix with stride %d", rows, cols, m.rows, m.cols, m.stride))
	}
	return m.view(0, rows, cols, cols)
}

// Diagonal returns a view of m's main diagonal, as one column.
func (m *Dense[T]) Diagonal() *Dense[T] { return m.view(0, min(m.rows, m.cols), 1, m.stride+1) }

// view returns a matrix that starts at element first of m's memory.
func (m *Dense[T]) view(first, rows, cols, stride int) *Dense[T] {
	part, n := &Dense[T]{rows: rows, cols: cols, stride: stride, remote: m.remote}, span(rows, cols, stride)
	switch {
	case n == 0:
	case m.remote == nil:
		part.data = m.data[first : first+n : first+n]
	default:
		part.addr = m.addr + uintptr(first*elem.TypeOf[T]().Size())
	}
	return part
}

// located is a matrix's elements, and the Space that works on them.
type located struct {
	space device.Space
	device.View
}

// locate returns where m's local part lies, or why it cannot be used.
func locate[T engine.Number](m Matrix[T]) (located, error) {
	var local *Dense[T]
	if m != nil {
		local = m.Local()
	}
	if local == nil {
		return located{}, errors.New("the matrix is nil")
	}
	v := device.View{Type: elem.TypeOf[T](), Rows: local.rows, Cols: local.cols, RowStep: max(1, local.stride), ColStep: 1}
	if local.remote == nil {
		v.Memory = device.HostMemory(elem.Bytes(local.data))
		return located{device.Host, v}, nil
	}
	if err := local.remote.unusable.Load(); err != nil {
		return located{}, *err
	}
	v.Memory = device.Memory{Addr: local.addr, Len: span(v.Rows, v.Cols, v.RowStep) * v.Type.Size()}
	return located{local.remote.space, v}, nil
}

var errSeveralPlaces = errors.New("the matrices must all be on the host, or all on one stream; move them with Copy")

// locateAll fills views with the local parts of ms, which must be in one Space.
func locateAll[T engine.Number](views []device.View, ms ...Matrix[T]) (space device.Space, err error) {
	for i, m := range ms {
		local, err := locate(m)
		if err != nil {
			return nil, err
		}
		if i > 0 && local.space != space {
			return nil, errSeveralPlaces
		}
		space, views[i] = local.space, local.View
	}
	return space, nil
}
