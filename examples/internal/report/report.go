// Package report collects the examples' metrics and prints them once for the job.
// The functions that take a context are collectives.
package report

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/stats"
)

// Printf prints on world rank 0 alone.
func Printf(m *lbcomm.Manager, format string, args ...any) {
	if m.IsWorldMaster() {
		fmt.Printf(format, args...)
	}
}

// Total returns the sum of the scores of c's ranks.
func Total(ctx context.Context, c *engine.Comm, mine nn.Score) (nn.Score, error) {
	scores, err := lbcomm.AllGather(ctx, c, mine)
	return nn.Total(scores...), err
}

// Traffic prints a table of the bytes and barriers on each of m's communicators,
// summed over all ranks.
func Traffic(ctx context.Context, m *lbcomm.Manager) error {
	names := []string{"world", "trainer", "inter-trainer", "node"}
	var mine []stats.Snapshot
	for _, c := range []*engine.Comm{m.World(), m.Trainer(), m.InterTrainer(), m.Node()} {
		mine = append(mine, c.Stats())
	}
	ranks, err := lbcomm.Gather(ctx, m.World(), mine, 0)
	if err != nil {
		return err
	}
	const line = "%-14v %14v %16v %10v\n"
	Printf(m, "\n"+line, "communicator", "bytes sent", "bytes received", "barriers")
	for i, name := range names {
		var sum stats.Snapshot
		for _, rank := range ranks {
			sum = sum.Add(rank[i])
		}
		Printf(m, line, name, sum.BytesSent, sum.BytesReceived, sum.Barriers)
	}
	Printf(m, "\n")
	return nil
}
