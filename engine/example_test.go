package engine_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
)

// Under a launcher, each process runs this and is one rank. Alone, it is a job
// of one.
func ExampleInit() {
	ctx := context.Background()
	world, err := engine.Init(ctx, engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer world.Close()
	fmt.Println("rank", world.Rank(), "of", world.Size())
	// Output: rank 0 of 1
}

func ExampleAllReduce() {
	err := engine.RunLocal(context.Background(), 4, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		gradient := []float32{float32(c.Rank()), 10}
		if err := engine.AllReduce(ctx, c, gradient, gradient, engine.Avg); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(gradient)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1.5 10]
}

// Each layer's gradient is summed while the next one is computed.
func ExampleIAllReduce() {
	err := engine.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		var gradients [][]float64
		var requests []*async.Request
		for layer := range 2 {
			gradient := []float64{float64(layer + 1), float64(c.Rank())}
			gradients = append(gradients, gradient)
			requests = append(requests, engine.IAllReduce(ctx, c, gradient, gradient, engine.Sum))
		}
		if err := async.WaitAll(requests...); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(gradients)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [[3 3] [6 3]]
}

// Each rank updates its shard of a sum, and all then share the shards. Both
// calls are in place.
func ExampleReduceScatter() {
	err := engine.RunLocal(context.Background(), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		all := []int{1, 2, 3, 4}
		shard := all[2*c.Rank():][:2]
		if err := engine.ReduceScatter(ctx, c, shard, all, engine.Sum); err != nil {
			return err
		}
		for i := range shard {
			shard[i] *= 10
		}
		if err := engine.AllGather(ctx, c, all, shard); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(all)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [20 40 60 80]
}

// The root learns the lengths first.
func ExampleGatherV() {
	words := []string{"all ", "", "together"}
	err := engine.RunLocal(context.Background(), len(words), engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		const root = 0
		word := []byte(words[c.Rank()])
		counts := make([]int, c.Size())
		if err := engine.Gather(ctx, c, counts, []int{len(word)}, root); err != nil {
			return err
		}
		if c.Rank() != root {
			return engine.GatherV(ctx, c, nil, word, engine.Blocks{}, root)
		}
		total := 0
		for _, count := range counts {
			total += count
		}
		text := make([]byte, total)
		if err := engine.GatherV(ctx, c, text, word, engine.Blocks{Counts: counts}, root); err != nil {
			return err
		}
		fmt.Println(counts, string(text))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [4 0 8] all together
}

func ExampleComm_Split() {
	err := engine.RunLocal(context.Background(), 6, engine.Config{}, func(ctx context.Context, world *engine.Comm) error {
		// The even and the odd ranks, each from the highest down.
		half, err := world.Split(ctx, world.Rank()%2, -world.Rank(), engine.WithName("half"))
		if err != nil {
			return err
		}
		defer half.Close()
		members := make([]int, half.Size())
		if err := engine.AllGather(ctx, half, members, []int{world.Rank()}); err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Println("rank", half.Rank(), "of", members)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: rank 2 of [4 2 0]
}

// Probe sizes the buffer for a message of unknown length.
func ExampleComm_Probe() {
	err := engine.RunLocal(context.Background(), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		if c.Rank() == 1 {
			return engine.Send(ctx, c, []int64{2, 3, 5}, 0, 42)
		}
		status, err := c.Probe(ctx, engine.AnySource, engine.AnyTag)
		if err != nil {
			return err
		}
		primes := make([]int64, status.Count)
		if _, err := engine.Recv(ctx, c, primes, status.Source, status.Tag); err != nil {
			return err
		}
		fmt.Printf("%+v %v\n", status, primes)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: {Source:1 Tag:42 Count:3} [2 3 5]
}

// A rank that disagrees with the others is an error on all of them, not a hang.
func ExampleOpError() {
	err := engine.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		buf := make([]float32, 8)
		if c.Rank() == 2 {
			buf = buf[:7]
		}
		return engine.AllReduce(ctx, c, buf, buf, engine.Sum)
	})
	if failure, ok := errors.AsType[*engine.OpError](err); ok {
		fmt.Println(errors.Is(err, engine.ErrMismatch), failure.Op, failure.Ranks)
	}
	// Output: true allreduce [2]
}
