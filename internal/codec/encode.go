package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/lbcomm/lbcomm/internal/elem"
)

var errCycle = errors.New("refers back to a value that contains it, and a cycle cannot be sent")

// Append appends the encoding of *v to dst.
func (c *Codec[V]) Append(dst []byte, v *V, stop Stop) ([]byte, error) {
	e := encoder{walk: walk{stop: stop}, out: dst}
	return e.whole(c.root, reflect.ValueOf(v).Elem())
}

// whole appends the encoding of v, which is addressable.
func (e *encoder) whole(root *node, v reflect.Value) ([]byte, error) {
	// A dry run refuses a bad value before anything is allocated for it.
	dry := encoder{walk: e.walk, dry: true}
	err := dry.value(root, v)
	if err == nil {
		e.out = slices.Grow(e.out, dry.size)
		if err = e.value(root, v); err == nil {
			return e.out, nil
		}
	}
	return nil, within(root.typ.String(), err)
}

type encoder struct {
	walk
	dry    bool // measure only, and leave marshalers out
	sorted bool // put the pairs of each map in the order of their bytes
	out    []byte
	size   int
	// sizes, in a dry run, has the indirections that lead here, as unfinished, and
	// the large ones that are done.
	sizes map[reference]int
}

const (
	unfinished = -1
	// minRemembered is the size from which a part that several others refer to is
	// measured only once. Else a few dozen nodes could take for ever to refuse.
	minRemembered = 4 << 10
)

// reference identifies what a pointer, slice or map refers to.
type reference struct {
	node    *node
	address uintptr
	length  int
}

// value encodes v, which is addressable.
func (e *encoder) value(n *node, v reflect.Value) error {
	if err := e.visit(n); err != nil {
		return err
	}
	switch {
	case n.raw:
		return write(e, elem.Memory(v, n.inline))
	case n.marshaler != nil:
		return e.marshalled(n, v)
	}
	switch n.typ.Kind() {
	case reflect.Bool:
		return e.flag(v.Bool())
	case reflect.String:
		if err := e.length(uint64(v.Len())); err != nil {
			return err
		}
		return write(e, v.String())
	case reflect.Array:
		return e.elements(n.elem, v)
	case reflect.Struct:
		for _, f := range n.fields {
			if err := e.value(f.node, f.of(v)); err != nil {
				return within("."+f.name, err)
			}
		}
		return nil
	default:
		return e.indirection(n, v)
	}
}

func (e *encoder) marshalled(n *node, v reflect.Value) error {
	// Some marshalers, such as gonum's, cannot read back their zero value.
	if e.dry || isZero(v) {
		return e.length(nilLength)
	}
	data, err := n.marshaler.marshal(v.Addr().Interface())
	if err != nil {
		return fmt.Errorf("could not be marshalled: %w", err)
	}
	if err := e.length(uint64(len(data))); err != nil {
		return err
	}
	return write(e, data)
}

// isZero is stricter than reflect, which takes -0 for zero.
func isZero(v reflect.Value) bool {
	if v.Kind() == reflect.Slice {
		return v.IsNil()
	}
	return v.IsZero() && !slices.ContainsFunc(elem.Memory(v, int(v.Type().Size())), func(b byte) bool { return b != 0 })
}

// indirection encodes a pointer, slice, map or interface.
func (e *encoder) indirection(n *node, v reflect.Value) error {
	kind := n.typ.Kind()
	counted := kind == reflect.Slice || kind == reflect.Map
	switch {
	case v.IsNil() && counted:
		return e.length(nilLength)
	case v.IsNil():
		return e.flag(false)
	case e.depth == maxDepth:
		return errTooDeep
	}
	e.depth++
	defer func() { e.depth-- }()
	switch {
	case kind == reflect.Interface:
		return e.dynamic(v.Elem())
	case e.dry && (!n.elem.fixed || kind == reflect.Map):
		return e.measure(n, v)
	default:
		return e.target(n, v)
	}
}

// measure is target in a dry run, for what may lead to further indirections.
func (e *encoder) measure(n *node, v reflect.Value) error {
	here := reference{node: n, address: v.Pointer()}
	if v.Kind() != reflect.Pointer {
		here.length = v.Len()
	}
	switch size, met := e.sizes[here]; {
	case size == unfinished:
		return errCycle
	case met:
		return e.grow(size)
	case e.sizes == nil:
		e.sizes = map[reference]int{}
	}
	e.sizes[here] = unfinished
	before := e.size
	err := e.target(n, v)
	if size := e.size - before; size >= minRemembered {
		e.sizes[here] = size
	} else {
		delete(e.sizes, here)
	}
	return err
}

// target encodes a pointer, slice or map that is not nil.
func (e *encoder) target(n *node, v reflect.Value) error {
	kind := v.Kind()
	if kind == reflect.Pointer {
		if err := e.flag(true); err != nil {
			return err
		}
		return e.value(n.elem, v.Elem())
	}
	if err := e.length(uint64(v.Len())); err != nil {
		return err
	}
	if kind == reflect.Slice {
		return e.elements(n.elem, v)
	}
	return e.pairs(n, v)
}

func (e *encoder) elements(element *node, v reflect.Value) error {
	switch {
	case element.inline == 0:
		return nil
	case element.raw:
		return write(e, elem.Memory(v, v.Len()*element.inline))
	case element.fixed && e.dry:
		return e.grow(v.Len() * element.inline)
	}
	for i := range v.Len() {
		if err := e.value(element, v.Index(i)); err != nil {
			return within(fmt.Sprintf("[%d]", i), err)
		}
	}
	return nil
}

func (e *encoder) pairs(n *node, v reflect.Value) error {
	key, value := reflect.New(n.key.typ).Elem(), reflect.New(n.elem.typ).Elem()
	var starts []int
	for pair := v.MapRange(); pair.Next(); {
		if e.sorted {
			starts = append(starts, len(e.out))
		}
		key.SetIterKey(pair)
		value.SetIterValue(pair)
		if err := e.value(n.key, key); err != nil {
			return within("[key]", err)
		}
		if err := e.value(n.elem, value); err != nil {
			return within(keyStep(key), err)
		}
	}
	if len(starts) > 1 {
		sortPairs(e.out, starts)
	}
	return nil
}

// sortPairs sorts the pairs that begin at starts, and fill out to its end.
func sortPairs(out []byte, starts []int) {
	pairs := make([][]byte, len(starts))
	for i, start := range slices.Backward(starts) {
		pairs[i], out = out[start:], out[:start]
	}
	slices.SortFunc(pairs, bytes.Compare)
	sorted := bytes.Join(pairs, nil)
	copy(out[len(out):cap(out)], sorted)
}

// dynamic encodes what an interface holds.
func (e *encoder) dynamic(v reflect.Value) error {
	index := slices.IndexFunc(dynamic, func(n *node) bool { return n.typ == v.Type() })
	if index < 0 {
		return fmt.Errorf("is an interface that holds a %s; one may hold a built-in number, bool or string, "+
			"a slice of those, []any or map[string]any", v.Type())
	}
	if err := write(e, []byte{byte(index + 1)}); err != nil {
		return err
	}
	addressable := reflect.New(v.Type()).Elem()
	addressable.Set(v)
	return e.value(dynamic[index], addressable)
}

func (e *encoder) flag(set bool) error {
	if set {
		return write(e, "\x01")
	}
	return write(e, "\x00")
}

func (e *encoder) length(n uint64) error {
	var encoded [lengthSize]byte
	binary.LittleEndian.PutUint64(encoded[:], n)
	return write(e, encoded[:])
}

func (e *encoder) grow(n int) error {
	if n > MaxSize-e.size {
		return errTooLarge
	}
	e.size += n
	return nil
}

func write[S string | []byte](e *encoder, data S) error {
	err := e.grow(len(data))
	if err == nil && !e.dry {
		e.out = append(e.out, data...)
	}
	return err
}
