package checkpoint

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/matrix"
)

// A description is what all ranks that hold a tensor know of it.
type description struct {
	Name   string
	Type   elem.Type // never complex: such a number is two reals, along a last dimension
	Shape  []int
	Schema string // of an encoded value; empty for numbers
}

func (d description) elements() int { return product(d.Shape) }

func (d description) bytes() int { return d.elements() * d.Type.Size() }

func (d description) equals(e description) bool {
	return d.Type == e.Type && slices.Equal(d.Shape, e.Shape) && d.Schema == e.Schema
}

// content says what the tensor holds, for a message.
func (d description) content() string {
	if d.Schema != "" {
		return "a value of type " + d.Schema
	}
	return fmt.Sprintf("%v of shape %v", d.Type, d.Shape)
}

func product(dims []int) int {
	n := 1
	for _, dim := range dims {
		n *= dim
	}
	return n
}

// An entry is this rank's share of one tensor: which elements, and where they are in memory.
type entry struct {
	description
	complex bool
	region  region
	part    part
	value   *value // nil for a matrix
}

func (e *entry) describe() description { return e.description }

func newEntry(x any) (*entry, error) {
	if s, ok := x.(shard); ok {
		return shardEntry(s)
	}
	if isMatrix(x) {
		return matrixEntry(x)
	}
	if v := reflect.ValueOf(x); v.Kind() == reflect.Pointer {
		return valueEntry(v.Elem())
	}
	return nil, fmt.Errorf("the type %T cannot be an entry; pass a pointer to it", x)
}

// isMatrix reports whether x is a *matrix.Dense or *matrix.Dist. No type switch can tell,
// since programs may declare element types of their own.
func isMatrix(x any) bool {
	t := reflect.TypeOf(x)
	if t == nil || t.Kind() != reflect.Pointer || t.Elem().PkgPath() != reflect.TypeFor[matrix.Layout]().PkgPath() {
		return false
	}
	name := t.Elem().Name()
	return strings.HasPrefix(name, "Dense[") || strings.HasPrefix(name, "Dist[")
}

// The methods of a Dense and of a Dist that do not mention the element type.
type (
	anyMatrix interface{ Dims() (rows, cols int) }
	anyDense  interface {
		anyMatrix
		Stream() matrix.Stream
		Ptr() (ptr uintptr, stride int)
	}
	anyDist interface {
		anyMatrix
		GlobalRow(i int) int
		GlobalCol(j int) int
	}
)

// localOf returns the local part of a matrix.
func localOf(m any) anyDense {
	if dense, ok := m.(anyDense); ok {
		return dense
	}
	return reflect.ValueOf(m).MethodByName("Local").Call(nil)[0].Interface().(anyDense)
}

func matrixEntry(m any) (*entry, error) {
	local := localOf(m)
	rows, cols := local.Dims()
	return entryOf(m.(anyMatrix), local, interval{0, rows * cols}, local)
}

func shardEntry(s shard) (*entry, error) {
	if !isMatrix(s.of) || reflect.ValueOf(s.of).IsNil() || reflect.ValueOf(s.data).IsNil() {
		return nil, errors.New("a Shard needs a Dense or a Dist, and its data, and neither may be nil")
	}
	local, data := localOf(s.of), s.data.(anyDense)
	rows, cols := local.Dims()
	height, n := data.Dims()
	if height != 1 && height*n > 0 {
		return nil, fmt.Errorf("the data of a Shard is %d×%d; it must be one row", height, n)
	}
	n *= height
	if s.offset < 0 || s.offset > rows*cols-n {
		return nil, fmt.Errorf("a Shard of %d elements from %d on does not lie within the %d×%d local part", n, s.offset, rows, cols)
	}
	return entryOf(s.of.(anyMatrix), local, interval{s.offset, s.offset + n}, data)
}

// entryOf returns the entry for some elements of m's local part, which are in data.
func entryOf(m, local anyMatrix, held interval, data anyDense) (*entry, error) {
	p, err := partOf(data)
	if err != nil {
		return nil, err
	}
	height, width := m.Dims()
	e := &entry{part: p}
	e.Shape = []int{height, width}
	reals := e.splitComplex()
	if held.len() == 0 {
		return e, nil
	}
	rows, cols := all(height), all(width)
	if d, ok := m.(anyDist); ok {
		localRows, localCols := local.Dims()
		rows, cols = cycleOf(d.GlobalRow, localRows, height), cycleOf(d.GlobalCol, localCols, width)
	}
	e.region = newRegion(height, width*reals, rows, cols.times(reals), interval{held.lo * reals, held.hi * reals})
	return e, nil
}

// splitComplex takes e's type from its part, in which it first makes two reals of each
// complex number. It returns the reals in an element.
func (e *entry) splitComplex() int {
	v := &e.part.view
	e.complex = v.Type.IsComplex()
	if !e.complex {
		e.Type = v.Type
		return 1
	}
	e.Type, e.Shape = elem.Float64, append(e.Shape, 2)
	if v.Type == elem.Complex64 {
		e.Type = elem.Float32
	}
	v.Type, v.Cols, v.RowStep = e.Type, 2*v.Cols, 2*v.RowStep
	return 2
}

// partOf returns the memory of a Dense.
func partOf(m anyDense) (part, error) {
	raw := reflect.ValueOf(m).MethodByName("Raw")
	v := device.View{Type: elem.FromReflect(raw.Type().Out(0).Elem()), ColStep: 1}
	v.Rows, v.Cols = m.Dims()
	p := part{space: device.Host, stream: m.Stream()}
	v.Addr, v.RowStep = m.Ptr()
	if !v.Empty() {
		v.Len = ((v.Rows-1)*v.RowStep + v.Cols) * v.Type.Size()
	}
	var err error
	switch {
	case p.stream == nil:
		v.Bytes = elem.Memory(raw.Call(nil)[0], v.Len)
	case v.Addr == 0 && !v.Empty():
		err = errors.New("the matrix has been freed, or has no memory")
	default:
		p.space, err = p.stream.Space()
	}
	device.JoinRows(&v)
	p.view = v
	return p, err
}

// checkFit returns why a saved tensor cannot be loaded into e, or nil.
func (e *entry) checkFit(saved record) error {
	fits := e.Schema == saved.Schema && (e.Type == saved.Type || e.Type.IsFloat() && saved.Type.IsFloat())
	if fits && e.Schema == "" {
		fits = sameMatrix(e.Shape, saved.Shape, e.complex)
	}
	if !fits {
		return invalid("%q is %s in %s, and cannot be loaded into %s", e.Name, saved.content(), saved.File, e.content())
	}
	return nil
}

// sameMatrix reports whether two shapes flatten to the same rows and columns.
func sameMatrix(a, b []int, isComplex bool) bool {
	if isComplex {
		if len(b) == 0 || b[len(b)-1] != 2 {
			return false
		}
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	dims := func(shape []int) [2]int {
		if len(shape) < 2 {
			return [2]int{1, product(shape)}
		}
		return [2]int{shape[0], product(shape[1:])}
	}
	return dims(a) == dims(b)
}

// each calls f on the entries until it fails.
func each(entries []*entry, f func(*entry) error) error {
	for _, e := range entries {
		if err := f(e); err != nil {
			return err
		}
	}
	return nil
}
