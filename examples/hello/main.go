// Hello adds up the ranks' numbers:
//
//	go run ./cmd/lbcomm run -n 4 ./examples/hello
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func main() {
	ctx := context.Background()
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	sum, err := lbcomm.AllReduce(ctx, m.World(), m.World().Rank(), engine.Sum)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("hello from rank %d of %d; our ranks add up to %d\n", m.World().Rank(), m.World().Size(), sum)
}
