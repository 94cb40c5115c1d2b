package lbcomm

import (
	"context"
	"math/bits"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// cpuSet has a bit for each hardware thread of a node.
type cpuSet [16]uint64

func (s *cpuSet) add(cpu int) { s[cpu/64] |= 1 << (cpu % 64) }

func (s *cpuSet) count() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// findThreads is a collective on node. A rank that its launcher has bound sees
// only its own share of the node, so the ranks pool what they see.
func findThreads(ctx context.Context, node *engine.Comm) (int, error) {
	var pooled cpuSet
	allowed := affinity()
	if allowed == nil {
		allowed = func(cpu int) bool { return cpu < runtime.NumCPU() }
	}
	for cpu := range 64 * len(pooled) {
		if allowed(cpu) {
			pooled.add(cpu)
		}
	}
	spec := setUp[uint64](call.AllReduce, "count cores")
	spec.Op, spec.Dst, spec.Src = elem.Or, elem.Bytes(pooled[:]), elem.Bytes(pooled[:])
	if _, err := call.Of(node).Run(ctx, spec); err != nil {
		return 0, err
	}
	return threads(os.Getenv("OMP_NUM_THREADS"), min(runtime.NumCPU(), pooled.count()/node.Size())), nil
}

func threads(ompNumThreads string, share int) int {
	// OpenMP takes a list, with one entry for each level of nesting.
	outermost, _, _ := strings.Cut(ompNumThreads, ",")
	if n, err := strconv.Atoi(strings.TrimSpace(outermost)); err == nil && n > 0 {
		return n
	}
	return max(1, share)
}
