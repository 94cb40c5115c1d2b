//go:build linux

package main

import (
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/internal/bytesize"
)

// standardSizes is 8 B to 64 MiB in steps of 8, and 64 MiB itself.
var standardSizes = bytesize.List{8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20, 64 << 20}

// The transports, as lbcomm names them.
const (
	shm = "shm"
	tcp = "tcp"
)

var transportNames = map[string]string{shm: "shared memory", tcp: "TCP"}

// suite is one row of the results: a comparison with the peers, or a cost of lbcomm's alone.
type suite struct {
	name, title string
	ranks       int
	transport   string

	op      string // as the drivers name it; empty for a cost
	alloc   bool   // lbcomm uses engine.Alloc
	minSize bytesize.Size

	cost   string // as drivers/costs names it
	format string // of a cost

	// A comparison's geometric mean must reach target, and no size be below floor.
	// A cost must not exceed target.
	target, floor float64
}

var suites = listSuites()

func listSuites() []suite {
	alloc := comparison("allreduce", shm, 2, 2.5, 0)
	alloc.name, alloc.title = "allreduce-alloc-2", "allreduce, Alloc buffers from 256 KiB, 2 ranks"
	alloc.alloc, alloc.minSize = true, 256<<10
	list := []suite{
		comparison("allreduce", shm, 2, 1.6, 1),
		comparison("allreduce", shm, 4, 2, 0),
		comparison("allreduce", shm, 8, 2, 0),
		alloc,
		comparison("allreduce", tcp, 2, 1.3, 0.9),
		comparison("allreduce", tcp, 4, 1.3, 0.9),
	}
	others := []string{"bcast", "allgather", "reduce_scatter", "alltoall", "barrier", "pingpong"}
	for _, op := range others {
		list = append(list, comparison(op, shm, 2, 1.2, 0))
	}
	for _, op := range others {
		list = append(list, comparison(op, tcp, 2, 1, 0))
	}
	for _, transport := range []string{shm, tcp} {
		list = append(list,
			cost("allocations", "allocations in a blocking call", transport, 2, "%.2g", 0),
			cost("memory", "library memory a rank, messages up to 640 MiB", transport, 8, "%.1f MiB", 16),
			cost("waiting", "CPU used by a rank that waits 2 s", transport, 2, "%.2f%%", 2),
			cost("scaling", "allreduce time per byte, 640 MiB against 64 MiB", transport, 2, "%.2fx", 1.2))
	}
	return list
}

func newSuite(name, title, transport string, ranks int, target float64) suite {
	return suite{
		name: fmt.Sprintf("%s-%s-%d", name, transport, ranks), title: fmt.Sprintf("%s, %s, %d ranks", title, transportNames[transport], ranks),
		ranks: ranks, transport: transport, target: target,
	}
}

func comparison(op, transport string, ranks int, target, floor float64) suite {
	s := newSuite(op, op, transport, ranks, target)
	s.op, s.floor = op, floor
	return s
}

func cost(name, title, transport string, ranks int, format string, limit float64) suite {
	s := newSuite(name, title, transport, ranks, limit)
	s.cost, s.format = name, format
	return s
}

// sizes returns those of wanted that the suite covers. A barrier and a cost have the one size 0.
func (s suite) sizes(wanted bytesize.List) bytesize.List {
	if s.op == "barrier" || s.cost != "" {
		return bytesize.List{0}
	}
	return slices.DeleteFunc(slices.Clone(wanted), func(size bytesize.Size) bool { return size < s.minSize })
}
