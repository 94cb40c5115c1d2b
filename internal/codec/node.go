package codec

import (
	"fmt"
	"reflect"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// A node says how the values of one type travel.
type node struct {
	typ    reflect.Type
	inline int  // bytes of the inline part
	fixed  bool // there is nothing but the inline part
	raw    bool // the encoding is the value's memory

	marshaler *marshaler
	key, elem *node
	fields    []field
}

type field struct {
	*node
	name  string
	index int
}

// of returns the field of the addressable struct v. It goes by address, as
// reflect would not let an embedded struct of an unexported type be marshalled.
func (f field) of(v reflect.Value) reflect.Value {
	return reflect.NewAt(f.typ, v.Field(f.index).Addr().UnsafePointer()).Elem()
}

// compiler builds the nodes of a type. What lies behind an indirection waits in
// pending, so that a recursive type never meets a node that is half built.
type compiler struct {
	nodes   map[reflect.Type]*node
	pending []func() error
}

func compile(t reflect.Type) (root *node, err error) {
	c := compiler{nodes: map[reflect.Type]*node{}}
	root, err = c.node(t, t.String())
	for i := 0; err == nil && i < len(c.pending); i++ {
		err = c.pending[i]()
	}
	return root, err
}

func (c *compiler) node(t reflect.Type, path string) (*node, error) {
	if n := c.nodes[t]; n != nil {
		return n, nil
	}
	n := &node{typ: t}
	if elem.FromReflect(t).Valid() {
		n.inline, n.fixed, n.raw = int(t.Size()), true, true
	} else if marshaler := marshalerOf(t); marshaler != nil {
		n.marshaler, n.inline = marshaler, lengthSize
	} else if err := c.describe(n, path); err != nil {
		return nil, err
	}
	if n.inline > MaxSize {
		return nil, fmt.Errorf("%s %w", path, errTooLarge)
	}
	c.nodes[t] = n
	return n, nil
}

func (c *compiler) describe(n *node, path string) (err error) {
	switch t := n.typ; t.Kind() {
	case reflect.Bool:
		n.inline, n.fixed = 1, true
	case reflect.String:
		n.inline = lengthSize
	case reflect.Pointer:
		n.inline = 1
		c.later(&n.elem, t.Elem(), path)
	case reflect.Slice:
		n.inline = lengthSize
		c.later(&n.elem, t.Elem(), path+"[]")
	case reflect.Map:
		n.inline = lengthSize
		c.later(&n.key, t.Key(), path+"[key]")
		c.later(&n.elem, t.Elem(), path+"[]")
	case reflect.Array:
		if n.elem, err = c.node(t.Elem(), path+"[]"); err != nil {
			return err
		}
		n.inline, n.fixed, n.raw = t.Len()*n.elem.inline, n.elem.fixed, n.elem.raw
	case reflect.Struct:
		return c.describeStruct(n, path)
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("%s is an interface with methods, which cannot be sent; use a concrete type", path)
		}
		n.inline = 1
	default:
		return fmt.Errorf("%s is a %s, which cannot be sent", path, t.Kind())
	}
	return nil
}

func (c *compiler) describeStruct(n *node, path string) error {
	n.fixed = true
	for f := range n.typ.Fields() {
		if !holdsData(f) {
			continue
		}
		if hidden(f) {
			return fmt.Errorf("%s.%s is unexported and would be lost; export it, or give %s its own MarshalBinary and UnmarshalBinary",
				path, f.Name, n.typ)
		}
		child, err := c.node(f.Type, path+"."+f.Name)
		if err != nil {
			return err
		}
		n.fields = append(n.fields, field{child, f.Name, f.Index[0]})
		n.inline += child.inline
		n.fixed = n.fixed && child.fixed
	}
	return nil
}

func (c *compiler) later(dst **node, t reflect.Type, path string) {
	c.pending = append(c.pending, func() (err error) {
		*dst, err = c.node(t, path)
		return err
	})
}

func holdsData(f reflect.StructField) bool { return f.Name != "_" && f.Type.Size() > 0 }

// hidden reports whether f is private to its package. An embedded struct is
// not, whatever its name: its exported fields are promoted.
func hidden(f reflect.StructField) bool {
	return !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct)
}

// dynamic lists the types that an empty interface may hold. On the wire a type
// is its index plus one. Checkpoints hold that number, so add types only at the end.
var dynamic = func() (nodes []*node) {
	add := func(t reflect.Type) {
		n, _ := compile(t) // none of these is refused
		nodes = append(nodes, n)
	}
	for _, basic := range []any{
		false, "", 0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0),
		float32(0), float64(0), complex64(0), complex128(0),
	} {
		add(reflect.TypeOf(basic))
		add(reflect.SliceOf(reflect.TypeOf(basic)))
	}
	add(reflect.TypeFor[[]any]())
	add(reflect.TypeFor[map[string]any]())
	return nodes
}()
