package lbcomm

import (
	"context"
	"math/bits"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// cpuSet has a bit for each hardware thread of a node.
type cpuSet [128]uint64

func (s *cpuSet) add(cpu int) { s[cpu/64%len(s)] |= 1 << (cpu % 64) }

func (s *cpuSet) count() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// allowedCPUs returns the hardware threads that this process may use.
var allowedCPUs = sync.OnceValue(func() (set cpuSet) {
	for _, cpu := range slices.Concat(slices.Concat(cores.Find()...)...) {
		set.add(cpu)
	}
	if set.count() == 0 { // the system does not say which
		for cpu := range runtime.NumCPU() {
			set.add(cpu)
		}
	}
	return set
})

// findThreads is a collective on node. A rank that its launcher has bound sees
// only its own share of the node, so the ranks pool what they see.
func findThreads(ctx context.Context, node *engine.Comm) (int, error) {
	pooled := allowedCPUs()
	spec := setUp[uint64](call.AllReduce, "count cores")
	spec.Op, spec.Dst, spec.Src = elem.Or, elem.Bytes(pooled[:]), elem.Bytes(pooled[:])
	if _, err := (*comm.Comm)(node).Run(ctx, spec); err != nil {
		return 0, err
	}
	return threads(os.Getenv("OMP_NUM_THREADS"), min(runtime.NumCPU(), pooled.count()/node.Size())), nil
}

// limitProducts keeps the process's matrix products to the rank's threads. Goroutine ranks
// need no limit, since the products of one process share its threads anyway.
func limitProducts(node *engine.Comm, threads int) {
	info := (*comm.Comm)(node).Info()
	for rank, member := range info.Members {
		if rank != info.Rank && member.Process == info.Members[info.Rank].Process {
			return
		}
	}
	cores.SetShare(threads)
}

func threads(ompNumThreads string, share int) int {
	// OpenMP takes a list, with one entry for each level of nesting.
	outermost, _, _ := strings.Cut(ompNumThreads, ",")
	if n, err := strconv.Atoi(strings.TrimSpace(outermost)); err == nil && n > 0 {
		return n
	}
	return max(1, share)
}
