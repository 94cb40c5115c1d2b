package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// shownSteps keeps the error for a very deep value readable.
const shownSteps = 12

// pathError says where in a value an error arose.
type pathError struct {
	steps []string // innermost first
	err   error
}

// within adds an enclosing step, such as ".Name" or "[3]", to err's path.
func within(step string, err error) error {
	located, ok := err.(*pathError) //nolint:errorlint // one wrapped by a marshaler's error is about another value
	if !ok {
		located = &pathError{err: err}
	}
	located.steps = append(located.steps, step)
	return located
}

// keyStep shows a map's key if it is a string or an integer. Printing any other
// could follow a cycle.
func keyStep(key reflect.Value) string {
	switch {
	case key.Kind() == reflect.String:
		return fmt.Sprintf("[%.40q]", key.String())
	case key.CanInt():
		return fmt.Sprintf("[%d]", key.Int())
	case key.CanUint():
		return fmt.Sprintf("[%d]", key.Uint())
	default:
		return "[]"
	}
}

func (e *pathError) Error() string {
	steps := slices.Clone(e.steps[max(0, len(e.steps)-shownSteps):])
	slices.Reverse(steps)
	if len(e.steps) > shownSteps {
		steps = append(steps, "…")
	}
	return strings.Join(steps, "") + " " + e.err.Error()
}

func (e *pathError) Unwrap() error { return e.err }
