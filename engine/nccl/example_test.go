package nccl_test

import (
	"context"
	"log"

	"github.com/lbcomm/lbcomm/engine"
	_ "github.com/lbcomm/lbcomm/engine/nccl"
)

// The import and the setting are all that changes: package cuda's calls on this
// communicator, and on those split from it, then go through NCCL.
func Example() {
	c, err := engine.Init(context.Background(), engine.Config{GPUBackend: "nccl"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	// Output:
}
