package engine_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
)

// Two ranks admit a third, which would as a rule be another process.
func ExampleComm_Grow() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "grow")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	cfg := engine.Config{Addr: "file:" + filepath.Join(dir, "meeting"), Token: "secret"}

	var newcomer sync.WaitGroup
	defer newcomer.Wait()
	newcomer.Go(func() {
		world, err := engine.Join(ctx, cfg)
		if err != nil {
			log.Fatal(err)
		}
		defer world.Close()
		fmt.Println("joined as rank", world.Rank(), "of", world.Size())
	})
	err = engine.RunLocal(ctx, 2, cfg, func(ctx context.Context, c *engine.Comm) error {
		grown, err := c.Grow(ctx, cfg.Addr, 1)
		if err != nil {
			return err
		}
		return grown.Close()
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: joined as rank 2 of 3
}
