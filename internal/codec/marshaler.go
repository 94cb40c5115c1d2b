package codec

import (
	"encoding"
	"reflect"
)

// A marshaler is a pair of methods by which a type encodes itself. Its
// functions take a pointer to the value.
type marshaler struct {
	methods   reflect.Type
	marshal   func(ptr any) ([]byte, error)
	unmarshal func(ptr any, data []byte) error
	// textual forms are written for people and may round or leave out, so they
	// serve only for a struct that cannot travel field by field.
	textual bool
}

type (
	binaryMethods interface {
		encoding.BinaryMarshaler
		encoding.BinaryUnmarshaler
	}
	gobMethods interface {
		GobEncode() ([]byte, error)
		GobDecode([]byte) error
	}
	textMethods interface {
		encoding.TextMarshaler
		encoding.TextUnmarshaler
	}
	jsonMethods interface {
		MarshalJSON() ([]byte, error)
		UnmarshalJSON([]byte) error
	}
)

// marshalers is in order of preference.
var marshalers = []*marshaler{
	newMarshaler(binaryMethods.MarshalBinary, binaryMethods.UnmarshalBinary, false),
	newMarshaler(gobMethods.GobEncode, gobMethods.GobDecode, false),
	newMarshaler(textMethods.MarshalText, textMethods.UnmarshalText, true),
	newMarshaler(jsonMethods.MarshalJSON, jsonMethods.UnmarshalJSON, true),
}

func newMarshaler[M any](marshal func(M) ([]byte, error), unmarshal func(M, []byte) error, textual bool) *marshaler {
	return &marshaler{
		methods:   reflect.TypeFor[M](),
		marshal:   func(ptr any) ([]byte, error) { return marshal(ptr.(M)) },
		unmarshal: func(ptr any, data []byte) error { return unmarshal(ptr.(M), data) },
		textual:   textual,
	}
}

// marshalerOf returns the marshaler by which t travels, or nil.
func marshalerOf(t reflect.Type) *marshaler {
	for _, m := range marshalers {
		if reflect.PointerTo(t).Implements(m.methods) && !m.promotedIn(t) && (!m.textual || hasHiddenData(t)) {
			return m
		}
	}
	return nil
}

// promotedIn reports whether t may owe m to an embedded field. Such methods
// know nothing of t's other fields: struct{ time.Time; Note string }.
func (m *marshaler) promotedIn(t reflect.Type) bool {
	return hasField(t, func(f reflect.StructField) bool {
		return f.Anonymous && (f.Type.Implements(m.methods) || reflect.PointerTo(f.Type).Implements(m.methods))
	})
}

func hasHiddenData(t reflect.Type) bool {
	return hasField(t, func(f reflect.StructField) bool { return holdsData(f) && hidden(f) })
}

func hasField(t reflect.Type, match func(reflect.StructField) bool) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for f := range t.Fields() {
		if match(f) {
			return true
		}
	}
	return false
}
