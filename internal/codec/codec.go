// Package codec turns Go values into bytes and back, without loss.
//
// Both ends know the type, so the bytes describe none. A value is its inline
// part, whose size the type fixes, with each indirection followed by what it
// refers to:
//
//	number           its memory
//	bool             one byte
//	array, struct    the elements or fields in order
//	string           a length, then the bytes
//	slice, map       a length or nil, then the elements or pairs
//	marshaler        a length or nil (the zero value), then its bytes
//	pointer          one byte, 0 for nil, then the target
//	empty interface  one byte, 0 for nil or else naming a type, then the value
//
// A length takes eight bytes. Checkpoints hold these encodings, so a change takes a new
// version of their format. encoding/gob would not do: it drops unexported fields in silence,
// confuses nil with empty, and trusts its input.
package codec

import (
	"fmt"
	"math"
	"reflect"
	"sync"
)

const (
	// MaxSize is the most bytes that a value may take.
	MaxSize = 1 << 30
	// maxDepth is the most pointers, slices, maps and interfaces that may lie
	// on the way to any part of a value.
	maxDepth = 10_000

	lengthSize = 8
	nilLength  = math.MaxUint64
)

var (
	errTooLarge = fmt.Errorf("is larger than the %d bytes that a value may take", MaxSize)
	errTooDeep  = fmt.Errorf("is nested deeper than the %d levels that a value may have", maxDepth)
)

// Codec encodes and decodes values of type V. It is safe for concurrent use.
type Codec[V any] compiled

// compiled is a Codec without its type parameter.
type compiled struct {
	root      *node
	signature string
}

var codecs sync.Map // reflect.Type → *compiled

// For returns V's Codec, or an error that names the part of V that cannot travel.
func For[V any]() (*Codec[V], error) {
	c, err := forType(reflect.TypeFor[V]())
	return (*Codec[V])(c), err
}

func forType(t reflect.Type) (*compiled, error) {
	if cached, ok := codecs.Load(t); ok {
		return cached.(*compiled), nil
	}
	root, err := compile(t)
	if err != nil {
		return nil, err
	}
	c := &compiled{root: root, signature: signature(t)}
	codecs.Store(t, c)
	return c, nil
}

// Signature names V for people, and tells apart two types of one name.
func (c *Codec[V]) Signature() string { return c.signature }

// FixedSize returns the size of every encoding, if V fixes it.
func (c *Codec[V]) FixedSize() (size int, fixed bool) { return c.root.inline, c.root.fixed }
