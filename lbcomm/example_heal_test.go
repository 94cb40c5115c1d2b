package lbcomm_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// Two ranks count their steps. Rank 1 goes away after the third, is started again, and
// gets the count from rank 0. Here goroutines stand in for the processes and their launcher.
func ExampleManager_Heal() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "heal")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	process := func(rank, lastStep int) {
		step := 0
		m, err := lbcomm.Init(ctx, engine.Config{Rank: rank, Size: 2, Addr: "file:" + filepath.Join(dir, "job"), Token: "secret"})
		for err == nil {
			if m.Replaced() != nil {
				err = lbcomm.Broadcast(ctx, m.World(), &step, 0)
				if rank == 1 {
					fmt.Println("ranks", m.Replaced(), "go on after step", step)
				}
			}
			for err == nil && step < lastStep {
				err = m.World().Barrier(ctx)
				if err == nil {
					step++
				}
			}
			if !errors.Is(err, engine.ErrPeerLost) {
				break
			}
			m, err = m.Heal(ctx)
		}
		if err := errors.Join(err, m.Close()); err != nil {
			log.Fatal(err)
		}
	}

	var survivor sync.WaitGroup
	survivor.Go(func() { process(0, 5) })
	process(1, 3)
	process(1, 5)
	survivor.Wait()
	// Output: ranks [1] go on after step 3
}
