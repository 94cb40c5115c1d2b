package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// Stored is a Codec for files, and for a type that is known only at run time. Equal
// maps give equal bytes, whatever their order. It is safe for concurrent use.
type Stored struct {
	root   *node
	schema string
}

var storedCodecs sync.Map // reflect.Type → *Stored

// ForStorage returns t's Stored, or an error that names the part of t that cannot be stored.
func ForStorage(t reflect.Type) (*Stored, error) {
	if cached, ok := storedCodecs.Load(t); ok {
		return cached.(*Stored), nil
	}
	root, err := compile(t)
	if err != nil {
		return nil, err
	}
	s := &Stored{root, schema(root, nil)}
	storedCodecs.Store(t, s)
	return s, nil
}

// Schema describes the encoding, much as Go writes a type. It has the names of fields
// but not of types, so that a file outlives a renaming.
func (s *Stored) Schema() string { return s.schema }

// Encode returns the encoding of v, which is addressable.
func (s *Stored) Encode(v reflect.Value, stop Stop) ([]byte, error) {
	e := encoder{walk: walk{stop: stop}, sorted: true}
	return e.whole(s.root, v)
}

// Decode decodes data into v, which is addressable and zero.
func (s *Stored) Decode(v reflect.Value, data []byte, stop Stop) error {
	return decodeWhole(s.root, v, data, stop)
}

// schema writes a type that recurs as ^k, for the one that lies k levels further out.
func schema(n *node, outer []*node) string {
	if i := slices.Index(outer, n); i >= 0 {
		return fmt.Sprint("^", len(outer)-i)
	}
	if t := elem.FromReflect(n.typ); t.Valid() {
		return t.String()
	}
	if n.marshaler != nil {
		methods := n.marshaler.methods
		return "(" + methods.Method(0).Name + " " + methods.Method(1).Name + ")"
	}
	outer = append(outer, n)
	switch kind := n.typ.Kind(); kind {
	case reflect.Pointer:
		return "*" + schema(n.elem, outer)
	case reflect.Slice:
		return "[]" + schema(n.elem, outer)
	case reflect.Array:
		return fmt.Sprintf("[%d]%s", n.typ.Len(), schema(n.elem, outer))
	case reflect.Map:
		return "map[" + schema(n.key, outer) + "]" + schema(n.elem, outer)
	case reflect.Struct:
		fields := make([]string, len(n.fields))
		for i, f := range n.fields {
			fields[i] = f.name + " " + schema(f.node, outer)
		}
		return "struct{" + strings.Join(fields, "; ") + "}"
	case reflect.Interface:
		return "any"
	default:
		return kind.String()
	}
}
