package device

import (
	"fmt"
	"reflect"
)

// spaces is written only while packages initialise.
var spaces = map[reflect.Type]func(stream any) (Space, error){}

// Register makes streams of type S known to [Of]. Call it from an init function.
// space returns equal Spaces for one stream, and an error for a nil or closed one.
func Register[S any](space func(stream S) (Space, error)) {
	spaces[reflect.TypeFor[S]()] = func(stream any) (Space, error) { return space(stream.(S)) }
}

// Of returns the Space of a user's stream, or Host for nil.
func Of(stream any) (Space, error) {
	if stream == nil {
		return Host, nil
	}
	space, ok := spaces[reflect.TypeOf(stream)]
	if !ok {
		return nil, fmt.Errorf("a %T is no stream; pass a *cuda.Stream, or nil for the host", stream)
	}
	return space(stream)
}
