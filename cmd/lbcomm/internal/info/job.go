package info

import (
	"context"
	"os"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// Layout is the arguments of Manager.SplitTrainers.
type Layout struct{ ProcsPerTrainer, GridHeight int }

// Job is how a job's ranks lie.
type Job struct {
	Nodes           []Node `json:"nodes"`
	Trainers        int    `json:"trainers"`
	ProcsPerTrainer int    `json:"procs_per_trainer"`
	GridHeight      int    `json:"grid_height"`
	GridWidth       int    `json:"grid_width"`
	Ranks           []Rank `json:"ranks"`
}

// Node is ranks that can share memory.
type Node struct {
	Host  string `json:"host"`
	Ranks []int  `json:"ranks"`
}

// Rank is one rank's place.
type Rank struct {
	Rank    int    `json:"rank"`
	Node    int    `json:"node"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Threads int    `json:"threads"`
	Trainer int    `json:"trainer"`
	GridRow int    `json:"grid_row"`
	GridCol int    `json:"grid_col"`
	// Transports has what carried a message to each peer that was tried.
	Transports map[int]string `json:"transports"`
}

// maxAllPairs is the largest job in which all pairs are tried, at a socket each.
const maxAllPairs = 128

// findJob returns nil on all ranks but 0.
func (i *Info) findJob(ctx context.Context, layout Layout) (*Job, error) {
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return nil, err
	}
	defer m.Close()
	if err := m.SplitTrainers(ctx, layout.ProcsPerTrainer, layout.GridHeight); err != nil {
		return nil, err
	}
	world, grid := m.World(), m.TrainerGrid()
	me := Rank{
		Rank: world.Rank(), Node: (*comm.Comm)(world).Info().Members[world.Rank()].Node, Host: i.Host, PID: os.Getpid(),
		Threads: m.Threads(), Trainer: m.TrainerIndex(), GridRow: grid.Row(), GridCol: grid.Col(),
	}
	me.Transports, err = tryPeers(ctx, world)
	if err != nil {
		return nil, err
	}
	ranks, err := lbcomm.Gather(ctx, world, me, 0)
	if ranks == nil {
		return nil, err
	}
	job := &Job{Trainers: m.NumTrainers(), ProcsPerTrainer: m.ProcsPerTrainer(), GridHeight: grid.Height(), GridWidth: grid.Width(), Ranks: ranks}
	for _, r := range ranks {
		if r.Node == len(job.Nodes) {
			job.Nodes = append(job.Nodes, Node{Host: r.Host})
		}
		job.Nodes[r.Node].Ranks = append(job.Nodes[r.Node].Ranks, r.Rank)
	}
	return job, nil
}

// tryPeers exchanges a message with every peer, or in a large job with those at
// distances that are powers of two, and returns the transports that were used.
func tryPeers(ctx context.Context, c *engine.Comm) (map[int]string, error) {
	n, me := c.Size(), c.Rank()
	for distance := 1; distance < n; distance++ {
		if n <= maxAllPairs || distance&(distance-1) == 0 {
			if _, err := engine.SendRecv[byte](ctx, c, nil, nil, (me+n-distance)%n, 0, (me+distance)%n, 0); err != nil {
				return nil, err
			}
		}
	}
	transports := make(map[int]string)
	for route := range c.Stats().Wire {
		transports[route.Peer] = route.Transport
	}
	return transports, nil
}
