package engine_test

import (
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
)

func ExampleFloat16() {
	third := engine.ToFloat16(1.0 / 3)
	fmt.Println(third, third.Float32()*3, engine.ToFloat16(65520))
	// Output: 0.33325195 0.99975586 +Inf
}

func ExampleBFloat16() {
	fmt.Println(engine.ToBFloat16(257), engine.ToBFloat16(259), engine.ToBFloat16(65520))
	// Output: 256 260 65536
}
