package codec

import (
	"fmt"
	"hash"
	"hash/fnv"
	"reflect"
)

// signature returns t's name, with a hash of its structure unless the name tells that.
func signature(t reflect.Type) string {
	s := structure{hash: fnv.New64a(), seen: map[reflect.Type]int{}}
	s.add(t)
	if !s.named {
		return t.String()
	}
	return fmt.Sprintf("%s (structure %016x)", t, s.hash.Sum64())
}

// A structure sums up a type and all types within it. It looks into those that
// marshal themselves too, as their bytes need not say what they hold.
type structure struct {
	hash  hash.Hash64
	seen  map[reflect.Type]int // numbered in the order of meeting
	named bool                 // a package declares one of them
}

func (s *structure) add(t reflect.Type) {
	if number, ok := s.seen[t]; ok {
		fmt.Fprintf(s.hash, "#%d;", number)
		return
	}
	s.seen[t] = len(s.seen)
	s.named = s.named || t.PkgPath() != ""
	fmt.Fprintf(s.hash, "%q %s{", t, t.Kind())
	if m := marshalerOf(t); m != nil {
		fmt.Fprintf(s.hash, "%q %s;", t.PkgPath(), m.methods.Method(0).Name)
	}
	switch t.Kind() {
	case reflect.Array:
		fmt.Fprintf(s.hash, "%d;", t.Len())
		s.add(t.Elem())
	case reflect.Map:
		s.add(t.Key())
		s.add(t.Elem())
	case reflect.Pointer, reflect.Slice:
		s.add(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if holdsData(f) {
				fmt.Fprintf(s.hash, "%s:", f.Name)
				s.add(f.Type)
			}
		}
	}
	fmt.Fprint(s.hash, "}")
}
