package lbcomm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// Four ranks form two trainers. Each trainer averages its loss, and the world's
// master collects the results.
func Example() {
	err := lbcomm.RunLocal(context.Background(), 4, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := m.SplitTrainers(ctx, 2, 0); err != nil {
			return err
		}
		loss, err := lbcomm.AllReduce(ctx, m.Trainer(), float64(m.World().Rank()), engine.Avg)
		if err != nil || !m.IsTrainerMaster() {
			return err
		}
		losses, err := lbcomm.Gather(ctx, m.InterTrainer(), loss, 0)
		if m.IsWorldMaster() {
			fmt.Println(losses, m.Stats().BytesReceived, "bytes received")
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0.5 2.5] 16 bytes received
}

func ExampleBroadcast() {
	type Settings struct {
		Name   string
		Layers []int
	}
	err := lbcomm.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		var s Settings
		if m.IsWorldMaster() {
			s = Settings{"mlp", []int{784, 100, 10}}
		}
		err := lbcomm.Broadcast(ctx, m.World(), &s, 0)
		if m.World().Rank() == 2 {
			fmt.Println(s)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: {mlp [784 100 10]}
}

// Each rank of trainer 0 sends to its counterpart in trainer 1.
func ExampleManager_WorldRank() {
	err := lbcomm.RunLocal(context.Background(), 4, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := m.SplitTrainers(ctx, 2, 0); err != nil {
			return err
		}
		weights := []float32{float32(m.World().Rank())}
		if m.TrainerIndex() == 0 {
			return engine.Send(ctx, m.World(), weights, m.WorldRank(1, m.RankInTrainer()), 0)
		}
		status, err := engine.Recv(ctx, m.World(), weights, engine.AnySource, 0)
		if trainer, rank := m.Locate(status.Source); rank == 1 {
			fmt.Println(weights, "from trainer", trainer, "rank", rank)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1] from trainer 0 rank 1
}

func ExampleManager_SplitTrainerGrid() {
	err := lbcomm.RunLocal(context.Background(), 5, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		err := m.SplitTrainerGrid(ctx, lbcomm.SubgridConfig{Primary: 2, TopologyAware: true})
		if m.World().Rank() == 3 {
			fmt.Println(m.PrimaryRanks(), m.SecondaryRanks())
			fmt.Println("rank", m.Trainer().Rank(), "of the", m.GridType(), "side")
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// [0 2] [1 3 4]
	// rank 1 of the secondary side
}
