package async_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
)

func ExampleWaitAll() {
	err := engine.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		sum, peak := []int{c.Rank()}, []int{10 * c.Rank()}
		first := engine.IAllReduce(ctx, c, sum, sum, engine.Sum)
		second := engine.IAllReduce(ctx, c, peak, peak, engine.Max)
		// Both advance while this rank does something else.
		if err := async.WaitAll(first, second); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(sum, peak)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [3] [20]
}
