package lbcomm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func ExampleAllReduceFunc() {
	err := engine.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		type trial struct {
			Name string
			Loss float64
		}
		own := []trial{{"sgd", 0.4}, {"adam", 0.2}, {"lion", 0.3}}[c.Rank()]
		best, err := lbcomm.AllReduceFunc(ctx, c, own, func(a, b trial) trial {
			if b.Loss < a.Loss {
				return b
			}
			return a
		})
		if err == nil && c.Rank() == 0 {
			fmt.Println(best.Name)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: adam
}

func ExampleRecv() {
	err := engine.RunLocal(context.Background(), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		if c.Rank() == 1 {
			return lbcomm.Send(ctx, c, map[string]float64{"loss": 0.25}, 0, 7)
		}
		var metrics map[string]float64
		status, err := lbcomm.Recv(ctx, c, &metrics, engine.AnySource, engine.AnyTag)
		if err == nil {
			fmt.Println(status.Source, status.Tag, metrics)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 1 7 map[loss:0.25]
}
