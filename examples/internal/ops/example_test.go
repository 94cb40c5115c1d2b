package ops_test

import (
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/matrix"
)

// With queries of zero, each token gets the mean of the values so far.
func ExampleProcessor_attention() {
	qkv := matrix.NewDense(3, 3, []float32{
		0, 1, 6,
		0, 2, 2,
		0, 3, 1,
	})
	y := make([]float32, 3)
	err := ops.OnHost[float32]().Attention(matrix.NewDense(3, 1, y), matrix.NewDense[float32](3, 3, nil), qkv, ops.Heads{Size: 1, Context: 3})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.2f\n", y)
	// Output: [6.00 4.00 3.00]
}
