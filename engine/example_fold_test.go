package engine_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
)

// Each rank finds where its samples start in a file that all ranks write.
func ExampleExScan() {
	err := engine.RunLocal(context.Background(), 4, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		samples, offset := []int{10 + c.Rank()}, []int{0}
		if err := engine.ExScan(ctx, c, offset, samples, engine.Sum); err != nil {
			return err
		}
		if c.Rank() == 3 {
			fmt.Println(offset[0])
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 33
}

// A record is a score and its class, here for each of two samples. Since acc is of
// lower ranks, a tie goes to the lowest.
func ExampleAllReduceFunc_argmax() {
	err := engine.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		class := float64(c.Rank())
		scores := [][2]float64{{0.1, 0.5}, {0.7, 0.5}, {0.2, 0}}[c.Rank()]
		best := []float64{scores[0], class, scores[1], class}
		err := engine.AllReduceFunc(ctx, c, best, best, 2, func(acc, next []float64) {
			for i := 0; i < len(acc); i += 2 {
				if next[i] > acc[i] {
					acc[i], acc[i+1] = next[i], next[i+1]
				}
			}
		})
		if err == nil && c.Rank() == 0 {
			fmt.Println(best)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0.7 1 0.5 0]
}

// A record is the k highest scores, in descending order.
func ExampleAllReduceFunc_topK() {
	err := engine.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		const k = 3
		top := [][]float32{{9, 4, 1}, {8, 7, 2}, {10, 3, 0}}[c.Rank()]
		err := engine.AllReduceFunc(ctx, c, top, top, k, func(acc, next []float32) {
			for i := 0; i < len(acc); i += k {
				a, b := slices.Clone(acc[i:i+k]), next[i:i+k]
				for j := i; j < i+k; j++ {
					if a[0] >= b[0] {
						acc[j], a = a[0], a[1:]
					} else {
						acc[j], b = b[0], b[1:]
					}
				}
			}
		})
		if err == nil && c.Rank() == 0 {
			fmt.Println(top)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [10 9 8]
}
