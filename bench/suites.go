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
	auto = "auto"
	shm  = "shm"
	tcp  = "tcp"
)

var transportNames = map[string]string{shm: "shared memory", tcp: "TCP"}

// The tables, as docs/performance.md names them.
const (
	patternsTable = "patterns"
	repeatedTable = "repeated"
	overlapTable  = "overlap"
	costsTable    = "costs"
)

// launch is what starts the ranks that measure a cost.
type launch int

const (
	byLbcomm launch = iota
	byMPI
	onTwoHosts
)

// suite is one row of a table: a comparison with the peers, or a cost of lbcomm's alone.
type suite struct {
	name, title string
	table       string
	headline    bool // it is among those that -suites headline chooses
	ranks       int
	transport   string
	sizes       bytesize.List // a barrier and a cost have the one size 0

	op    string // as the drivers name it; empty for a cost
	alloc bool   // lbcomm uses engine.Alloc

	cost   string // as drivers/costs names it
	format string // of a cost
	launch launch
}

var suites = slices.Concat(patternSuites(), repeatedSuites(), overlapSuites(), costSuites())

func patternSuites() (list []suite) {
	small := bytesize.List{8, 4 << 10, 256 << 10}
	for _, p := range []suite{
		{op: "sizes", title: "Allreduces of 24 lengths in turn", sizes: bytesize.List{288}},
		{op: "fresh", title: "Write, allreduce, read", sizes: bytesize.List{32 << 10, 256 << 10, 2 << 20, 16 << 20}},
		{op: "requests", title: "16 non-blocking allreduces", sizes: small},
		{op: "window", title: "64 non-blocking messages each way", sizes: small},
		{op: "gradients", title: "ResNet-50's gradients in buckets", sizes: bytesize.List{1 << 20, 25 << 20}},
	} {
		for _, transport := range []string{shm, tcp} {
			s := newSuite(patternsTable, p.op, p.title, transport, 2)
			s.op, s.sizes, s.headline = p.op, p.sizes, true
			list = append(list, s)
		}
	}
	return list
}

func repeatedSuites() []suite {
	alloc := repeated("allreduce", shm, 2)
	alloc.name, alloc.title = "allreduce-alloc-2", "allreduce, Alloc buffers from 256 KiB, 2 ranks"
	alloc.alloc, alloc.sizes = true, standardSizes[slices.Index(standardSizes, 256<<10):]
	list := []suite{
		repeated("allreduce", shm, 2), repeated("allreduce", shm, 4), repeated("allreduce", shm, 8), alloc,
		repeated("allreduce", tcp, 2), repeated("allreduce", tcp, 4),
	}
	for _, transport := range []string{shm, tcp} {
		for _, op := range []string{"bcast", "allgather", "reduce_scatter", "alltoall", "barrier", "pingpong"} {
			list = append(list, repeated(op, transport, 2))
		}
	}
	headline := []string{"allreduce-shm-2", "allreduce-shm-8", "allreduce-tcp-2", "bcast-shm-2", "allgather-shm-2", "alltoall-shm-2"}
	for i, s := range list {
		list[i].headline = slices.Contains(headline, s.name)
	}
	return list
}

func repeated(op, transport string, ranks int) suite {
	s := newSuite(repeatedTable, op, op, transport, ranks)
	s.op = op
	if op != "barrier" {
		s.sizes = standardSizes
	}
	return s
}

func overlapSuites() []suite {
	const progress = "A 16 MiB `IAllReduce` beside computation, over its blocking time, "
	overlap := func(name, title, cost, format string, launch launch) suite {
		s := newSuite(overlapTable, "", "", auto, 2)
		s.name, s.title, s.headline = name, title, true
		s.cost, s.format, s.launch = cost, format, launch
		return s
	}
	return []suite{
		overlap("progress-run", progress+"under `lbcomm run`", "progress", "%.1fx", byLbcomm),
		overlap("progress-mpiexec", progress+"under `mpiexec` with a core a rank", "progress", "%.1fx", byMPI),
		overlap("hidden-1gbit", "Gradient traffic hidden behind a backward pass of equal length, at 1 Gb/s", "hidden", "%.0f%%", onTwoHosts),
	}
}

func costSuites() (list []suite) {
	for _, transport := range []string{shm, tcp} {
		cost := func(name, title string, ranks int, format string) suite {
			s := newSuite(costsTable, name, title, transport, ranks)
			s.cost, s.format = name, format
			return s
		}
		list = append(list,
			cost("allocations", "allocations in a blocking call", 2, "%.2g"),
			cost("memory", "library memory a rank, messages up to 640 MiB", 8, "%.1f MiB"),
			cost("waiting", "CPU used by a rank that waits 2 s", 2, "%.2f%%"),
			cost("scaling", "allreduce time per byte, 640 MiB against 64 MiB", 2, "%.2fx"))
	}
	return list
}

func newSuite(table, name, title, transport string, ranks int) suite {
	return suite{
		name:  fmt.Sprintf("%s-%s-%d", name, transport, ranks),
		title: fmt.Sprintf("%s, %s, %d ranks", title, transportNames[transport], ranks),
		table: table, ranks: ranks, transport: transport, sizes: bytesize.List{0},
	}
}

// sizesOr returns the sizes that the user wants, or the suite's own if there are none or it has no sizes.
func (s suite) sizesOr(wanted bytesize.List) bytesize.List {
	if len(wanted) == 0 || s.sizes[0] == 0 {
		return s.sizes
	}
	return wanted
}
