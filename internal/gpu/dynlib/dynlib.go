// Package dynlib calls C libraries that are loaded at run time, without cgo.
// It works on 64-bit Linux; elsewhere [Open] fails.
package dynlib

import (
	"errors"
	"fmt"
	"unsafe"
)

// Func is a C function whose arguments are integers or pointers.
type Func uintptr

// Library is a loaded library. It is never unloaded.
type Library struct {
	name   string
	handle uintptr
}

// Open loads the first of names that the dynamic linker finds.
func Open(names ...string) (*Library, error) {
	var first error
	for _, name := range names {
		handle, err := open(name)
		if err == nil {
			return &Library{name, handle}, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

// Lookup returns the named function, or 0 if the library has none.
func (l *Library) Lookup(name string) Func { return lookup(l.handle, name) }

// Resolve sets each of funcs to the function that its key names.
func (l *Library) Resolve(funcs map[string]*Func) error {
	var missing []error
	for name, f := range funcs {
		*f = l.Lookup(name)
		if *f == 0 {
			missing = append(missing, fmt.Errorf("%s is too old: it lacks %s", l.name, name))
		}
	}
	return errors.Join(missing...)
}

// String copies the C string at p, which may be nil.
func String(p *byte) string {
	n := 0
	for p != nil && *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// Terminated returns s as a C string.
func Terminated(s string) *byte { return &append([]byte(s), 0)[0] }
