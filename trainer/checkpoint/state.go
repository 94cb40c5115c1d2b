package checkpoint

import (
	"maps"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// State names what one rank saves, loads or restores. An entry is a *matrix.Dense, a *matrix.Dist,
// a [Shard], a pointer to a value that lbcomm.Broadcast takes, a [Source], a [Torn] mark,
// or another State, whose names join this one's with a dot. Ranks may pass different names.
type State map[string]any

// Source is an entry, such as an optimizer, that stands for the State that it returns.
type Source interface {
	// CheckpointState is called once in each Save, Load or Restore, and must not communicate.
	// The last two write through the result's matrices and pointers.
	CheckpointState() State
}

// Shard returns an entry for a matrix with the shape and layout of of, whose elements it
// does not use. Of the local part, counted row by row, this rank holds only the n elements
// from offset on, in the 1×n matrix data. n may be 0. Other ranks hold the rest.
func Shard[T engine.Number](of matrix.Matrix[T], offset int, data *matrix.Dense[T]) any {
	return shard{of, offset, data}
}

type shard struct {
	of     any
	offset int
	data   any
}

// Torn returns an entry which says that the rank's state is halfway between two steps, and why.
// With it, [Save] fails, and [Restore] takes no copy from the rank. [Load] ignores it. A nil
// cause says nothing, so a State may always have the entry.
func Torn(cause error) any { return torn{cause} }

type torn struct{ cause error }

// contents is what a State holds.
type contents struct {
	entries []*entry
	torn    error // from its first Torn that has a cause
}

// maxDepth stops the walk through a State that contains itself.
const maxDepth = 100

// flatten returns the matrices and values of s under their full names, in an order that
// depends on the names alone. It reads no elements.
func flatten(s State) (contents, error) {
	f := flattener{seen: make(map[string]bool, len(s))}
	if err := f.addState("", s, 0); err != nil {
		return contents{}, err
	}
	return f.contents, nil
}

type flattener struct {
	contents
	seen map[string]bool
}

func (f *flattener) addState(prefix string, s State, depth int) error {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if key == "" || !utf8.ValidString(key) || prefix+key == metadataKey {
			return invalid("%q cannot be a name", prefix+key)
		}
		if err := f.add(prefix+key, s[key], depth); err != nil {
			return err
		}
	}
	return nil
}

func (f *flattener) add(name string, x any, depth int) error {
	if v := reflect.ValueOf(x); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return invalid("%q is nil", name)
	}
	if depth == maxDepth {
		return invalid("%.100q is nested %d levels deep; a State must not contain itself", name, maxDepth)
	}
	switch x := x.(type) {
	case torn:
		if f.torn == nil && x.cause != nil {
			f.torn = invalid("%q: %v", name, x.cause)
		}
		return nil
	case Source:
		return f.addState(name+".", x.CheckpointState(), depth+1)
	case State:
		return f.addState(name+".", x, depth+1)
	case map[string]any:
		return f.addState(name+".", x, depth+1)
	}
	if f.seen[name] {
		return invalid("two entries have the name %q", name)
	}
	e, err := newEntry(x)
	if err != nil {
		return invalid("%q: %v", name, err)
	}
	e.Name, f.seen[name] = name, true
	f.entries = append(f.entries, e)
	return nil
}
