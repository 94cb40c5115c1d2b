package elem

import "fmt"

// Op is a reduction operator, with the values of engine.Op.
type Op uint8

// The operators. NoOp marks a call that reduces nothing.
const (
	NoOp Op = iota
	Sum
	Prod
	Min
	Max
	Avg
	And
	Or
	Xor
	NumOps
)

var opNames = [NumOps]string{Sum: "Sum", Prod: "Prod", Min: "Min", Max: "Max", Avg: "Avg", And: "And", Or: "Or", Xor: "Xor"}

func (op Op) String() string {
	if op == NoOp || op >= NumOps {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return opNames[op]
}

// Allows reports whether op is defined on elements of type t.
func (t Type) Allows(op Op) bool {
	switch op {
	case Sum, Prod, Avg:
		return true
	case Min, Max:
		return !t.IsComplex()
	case And, Or, Xor:
		return t.IsInteger()
	default:
		return false
	}
}
