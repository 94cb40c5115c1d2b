package checkpoint

import (
	"cmp"
	"context"
	"reflect"

	"github.com/lbcomm/lbcomm/internal/codec"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// A value is an entry that is no matrix. A number is stored as a tensor without
// dimensions, and anything else as the bytes of its encoding.
type value struct {
	variable reflect.Value // the user's
	incoming reflect.Value // replaces it once everything has arrived
	codec    *codec.Stored // nil for a number
}

// valueEntry returns an entry without memory, which it gets from encode or expect.
func valueEntry(variable reflect.Value) (*entry, error) {
	e := &entry{value: &value{variable: variable}}
	if t := elem.FromReflect(variable.Type()); t.Valid() {
		e.part.view.Type = t
		e.splitComplex()
		return e, nil
	}
	stored, err := codec.ForStorage(variable.Type())
	if err != nil {
		return nil, err
	}
	e.value.codec, e.Type, e.Schema = stored, elem.Uint8, stored.Schema()
	return e, nil
}

// holdAll makes data the whole of e's tensor.
func (e *entry) holdAll(data []byte) {
	n := len(data) / e.Type.Size()
	e.part = part{space: device.Host, view: device.Packed(device.HostMemory(data), e.Type, 1, n)}
	if n > 0 {
		e.region = newRegion(1, n, all(1), all(n), interval{0, n})
	}
	if e.value.codec != nil {
		e.Shape = []int{n}
	}
}

// encode readies e for being read.
func (e *entry) encode(ctx context.Context) error {
	switch v := e.value; {
	case v == nil:
	case v.codec == nil:
		e.holdAll(elem.Memory(v.variable, e.bytes()))
	default:
		data, err := v.codec.Encode(v.variable, ctx.Err)
		if err != nil {
			return cmp.Or(ctx.Err(), invalid("%q: %v", e.Name, err))
		}
		e.holdAll(data)
	}
	return nil
}

// expect readies e for being written with a tensor, if that fits it.
func (e *entry) expect(saved record) error {
	v := e.value
	if err := e.checkFit(saved); err != nil || v == nil {
		return err
	}
	v.incoming = reflect.New(v.variable.Type()).Elem()
	switch {
	case v.codec == nil:
		e.holdAll(elem.Memory(v.incoming, e.bytes()))
	case saved.bytes() > codec.MaxSize:
		return invalid("%q has %d bytes, and a value may have %d", e.Name, saved.bytes(), codec.MaxSize)
	default:
		e.holdAll(make([]byte, saved.bytes()))
	}
	return nil
}

// decode follows the writing. It does not touch the user's variable.
func (e *entry) decode(ctx context.Context) error {
	if v := e.value; v != nil && v.codec != nil {
		if err := v.codec.Decode(v.incoming, e.part.view.Bytes, ctx.Err); err != nil {
			return cmp.Or(ctx.Err(), invalid("%q: %v", e.Name, err))
		}
	}
	return nil
}

// assign sets the user's variable to what was decoded.
func (e *entry) assign() {
	if v := e.value; v != nil {
		v.variable.Set(v.incoming)
	}
}
