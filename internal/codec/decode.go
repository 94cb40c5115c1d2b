package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/lbcomm/lbcomm/internal/elem"
)

var errCorrupt = errors.New("does not match the bytes received")

// Decode returns the value that data encodes, which shares no memory with data.
// Whatever data holds, it allocates only in proportion to len(data).
func (c *Codec[V]) Decode(data []byte, stop Stop) (V, error) {
	var v, zero V
	if err := decodeWhole(c.root, reflect.ValueOf(&v).Elem(), data, stop); err != nil {
		return zero, err
	}
	return v, nil
}

// decodeWhole decodes all of data into v, which is addressable and zero.
func decodeWhole(root *node, v reflect.Value, data []byte, stop Stop) error {
	d := decoder{walk: walk{stop: stop}, data: data, unclaimed: len(data)}
	err := d.claim(1, root.inline)
	if err == nil {
		err = d.value(root, v)
	}
	if err == nil && d.unclaimed > 0 {
		err = errCorrupt
	}
	if err != nil {
		return within(root.typ.String(), err)
	}
	return nil
}

// A decoder claims the inline bytes of values before it allocates or reads
// them. Each byte is claimed once, so nested lengths cannot all promise the
// same bytes, and take cannot run out.
type decoder struct {
	walk
	data      []byte
	unclaimed int
}

func (d *decoder) claim(count uint64, size int) error {
	if count > math.MaxInt || size > 0 && int(count) > d.unclaimed/size {
		return errCorrupt
	}
	d.unclaimed -= int(count) * size
	return nil
}

func (d *decoder) take(n int) []byte {
	taken := d.data[:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) length() uint64 { return binary.LittleEndian.Uint64(d.take(lengthSize)) }

func (d *decoder) flag() (bool, error) {
	b := d.take(1)[0]
	if b > 1 {
		return false, errCorrupt
	}
	return b == 1, nil
}

// value decodes into v, which is addressable and zero.
func (d *decoder) value(n *node, v reflect.Value) error {
	if err := d.visit(n); err != nil {
		return err
	}
	switch {
	case n.raw:
		copy(elem.Memory(v, n.inline), d.take(n.inline))
		return nil
	case n.marshaler != nil:
		return d.marshalled(n, v)
	}
	switch n.typ.Kind() {
	case reflect.Bool:
		set, err := d.flag()
		v.SetBool(set)
		return err
	case reflect.String:
		length := d.length()
		if err := d.claim(length, 1); err != nil {
			return err
		}
		v.SetString(string(d.take(int(length))))
		return nil
	case reflect.Array:
		return d.elements(n.elem, v)
	case reflect.Struct:
		for _, f := range n.fields {
			if err := d.value(f.node, f.of(v)); err != nil {
				return within("."+f.name, err)
			}
		}
		return nil
	default:
		return d.indirection(n, v)
	}
}

func (d *decoder) marshalled(n *node, v reflect.Value) error {
	length := d.length()
	if length == nilLength {
		return nil
	}
	if err := d.claim(length, 1); err != nil {
		return err
	}
	if err := n.marshaler.unmarshal(v.Addr().Interface(), bytes.Clone(d.take(int(length)))); err != nil {
		return fmt.Errorf("could not be unmarshalled: %w", err)
	}
	return nil
}

// indirection decodes a pointer, slice, map or interface.
func (d *decoder) indirection(n *node, v reflect.Value) error {
	var head uint64 // a length, a pointer's flag or an interface's type
	var isNil bool
	if n.inline == lengthSize {
		head = d.length()
		isNil = head == nilLength
	} else {
		head = uint64(d.take(1)[0])
		isNil = head == 0
	}
	if isNil {
		return nil
	}
	if d.depth == maxDepth {
		return errTooDeep
	}
	d.depth++
	defer func() { d.depth-- }()

	switch kind := n.typ.Kind(); {
	case kind == reflect.Slice:
		if err := d.claim(head, n.elem.inline); err != nil {
			return err
		}
		v.Set(reflect.MakeSlice(n.typ, int(head), int(head)))
		return d.elements(n.elem, v)
	case kind == reflect.Map:
		return d.pairs(n, v, head)
	case kind == reflect.Pointer && head == 1:
		target, err := d.fresh(n.elem)
		if err == nil {
			v.Set(target)
		}
		return err
	case kind == reflect.Interface && head <= uint64(len(dynamic)):
		held, err := d.fresh(dynamic[head-1])
		if err == nil {
			v.Set(held.Elem())
		}
		return err
	default:
		return errCorrupt
	}
}

// fresh decodes into a new variable, and returns a pointer to it.
func (d *decoder) fresh(n *node) (reflect.Value, error) {
	if err := d.claim(1, n.inline); err != nil {
		return reflect.Value{}, err
	}
	ptr := reflect.New(n.typ)
	return ptr, d.value(n, ptr.Elem())
}

func (d *decoder) elements(element *node, v reflect.Value) error {
	switch size := v.Len() * element.inline; {
	case size == 0:
		return nil
	case element.raw:
		copy(elem.Memory(v, size), d.take(size))
		return nil
	}
	for i := range v.Len() {
		if err := d.value(element, v.Index(i)); err != nil {
			return within(fmt.Sprintf("[%d]", i), err)
		}
	}
	return nil
}

func (d *decoder) pairs(n *node, v reflect.Value, count uint64) error {
	if n.key.inline == 0 && count > 1 { // a key without data has one value
		return errCorrupt
	}
	if err := d.claim(count, n.key.inline+n.elem.inline); err != nil {
		return err
	}
	v.Set(reflect.MakeMapWithSize(n.typ, int(count)))
	key, value := reflect.New(n.key.typ).Elem(), reflect.New(n.elem.typ).Elem()
	for i := range int(count) {
		key.SetZero()
		value.SetZero()
		if err := d.value(n.key, key); err != nil {
			return within("[key]", err)
		}
		if err := d.value(n.elem, value); err != nil {
			return within(keyStep(key), err)
		}
		if !key.Comparable() {
			return errCorrupt
		}
		v.SetMapIndex(key, value)
		if v.Len() != i+1 {
			return errors.New("has two keys that are equal once decoded")
		}
	}
	return nil
}
