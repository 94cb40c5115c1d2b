package schedule

import (
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
)

// scenario is one collective on all ranks, with what it must leave in their outputs.
type scenario struct {
	Request // Count is the longest block of a V form
	nodes   []int
	inPlace bool
	seed    uint64 // for the blocks of a V form
}

func (sc scenario) String() string {
	nodes := fmt.Sprint(sc.nodes[:min(len(sc.nodes), 20)])
	return fmt.Sprintf("%v %q, %d ranks on %s, count %d of size %d/%d, root %d, ordered %t, sparse %t, in place %t, seed %d",
		sc.Verb, sc.Algorithm, len(sc.nodes), nodes, sc.Count, sc.ElemSize, sc.PartialSize, sc.Root, sc.Ordered, sc.Sparse, sc.inPlace, sc.seed)
}

func (sc scenario) uneven() bool { return sc.Verb >= call.GatherV }

// length returns the elements that go from one rank to another.
func (sc scenario) length(from, to int) int {
	switch sc.Verb {
	case call.GatherV, call.AllGatherV:
		to = 0
	case call.ScatterV, call.ReduceScatterV:
		from = 0
	case call.AllToAllV:
	default:
		return sc.Count
	}
	draw := rand.NewPCG(sc.seed, uint64(from<<20|to)).Uint64()
	return []int{0, min(1, sc.Count), sc.Count / 3, sc.Count, sc.Count}[draw%5]
}

// place returns a rank's blocks, and the elements in their buffer. Where the verb
// allows it, odd ranks place them backwards and with gaps.
func (sc scenario) place(rank int, length func(peer int) int) (blocks call.Blocks, total int) {
	n := len(sc.nodes)
	blocks = call.Blocks{Counts: make([]int, n), Offsets: make([]int, n)}
	for i := range n {
		if sc.uneven() && sc.Verb != call.ReduceScatterV && rank%2 == 1 {
			i, total = n-1-i, total+3
		}
		blocks.Counts[i], blocks.Offsets[i] = length(i), total
		total += blocks.Counts[i]
	}
	return blocks, total
}

// part is one rank's arguments, in elements.
type part struct {
	Request
	src, dst     int // lengths
	srcAt, dstAt int // where they start in the buffer that they share when in place
	send, recv   call.Blocks
}

func (sc scenario) part(rank int) part {
	p, root := part{Request: sc.Request}, rank == sc.Root
	sendAll := func() { p.send, p.src = sc.place(rank, func(to int) int { return sc.length(rank, to) }) }
	recvAll := func() { p.recv, p.dst = sc.place(rank, func(from int) int { return sc.length(from, rank) }) }
	switch sc.Verb {
	case call.Broadcast:
		p.dst = sc.Count
	case call.Scan, call.ExScan:
		p.src = sc.Count
		if rank > 0 || sc.Verb == call.Scan {
			p.dst = sc.Count
		}
	case call.Reduce, call.AllReduce:
		p.src = sc.Count
		if root || sc.Verb == call.AllReduce {
			p.dst = sc.Count
		}
	case call.Gather, call.GatherV, call.AllGather, call.AllGatherV:
		p.src = sc.length(rank, 0)
		p.Count = p.src
		if root || !sc.Verb.Rooted() {
			recvAll()
			p.srcAt = p.recv.Offsets[rank]
		}
	case call.Scatter, call.ScatterV, call.ReduceScatter, call.ReduceScatterV:
		p.dst = sc.length(0, rank)
		p.Count = p.dst
		if root || !sc.Verb.Rooted() {
			sendAll()
			p.dstAt = p.send.Offsets[rank]
		}
	case call.AllToAll, call.AllToAllV:
		sendAll()
		recvAll()
	}
	if sc.uneven() {
		p.Send, p.Recv = p.send, p.recv
	}
	return p
}

// prepare builds every rank's plan and fills its buffers.
func (sc scenario) prepare() (*simulator, []part) {
	s := &simulator{terms: terms{known: map[formula]term{}}, elemSize: sc.ElemSize, partialSize: sc.PartialSize}
	s.ranks = make([]process, len(sc.nodes))
	parts := make([]part, len(sc.nodes))
	var topology *Topology
	for r := range parts {
		if r < 10 {
			topology = NewTopology(r, sc.nodes)
		} else { // a thousand of them would take most of the test's time
			topology.rank = r
			topology.node, _ = topology.locate(r)
		}
		p, args := &s.ranks[r], sc.part(r)
		parts[r] = args
		p.plan.Build(topology, &args.Request)
		src, dst := buffer{new(memory), 0, args.src * sc.ElemSize}, buffer{new(memory), 0, args.dst * sc.ElemSize}
		if sc.inPlace && sc.Verb != call.AllToAllV {
			src.memory, src.base, dst.base = dst.memory, args.srcAt*sc.ElemSize, args.dstAt*sc.ElemSize
		}
		before := s.of(formula{kind: staleKind, rank: int32(r)})
		if sc.Verb == call.Broadcast && r == sc.Root {
			before = s.input(r)
		}
		dst.write(dst.base, []stretch{{before, 0, args.dst}}, sc.ElemSize)
		src.write(src.base, []stretch{{s.input(r), 0, args.src}}, sc.ElemSize)
		p.buffers = [Wire]buffer{Src: src, Dst: dst, Scratch: {new(memory), 0, p.plan.Scratch}}
	}
	return s, parts
}

// simulate runs sc and checks everything that holds for all algorithms.
func (sc scenario) simulate() (*simulator, error) {
	s, parts := sc.prepare()
	if err := s.run(); err != nil {
		return s, err
	}
	check := sc.checkMoved
	if sc.Verb.Reduces() {
		check = sc.checkReduced
	}
	if sc.Verb.Scans() {
		check = sc.checkScanned
	}
	return s, errors.Join(sc.checkPlans(s), check(s, parts))
}

func (sc scenario) checkPlans(s *simulator) error {
	n, first := len(s.ranks), &s.ranks[0].plan
	for r := range s.ranks {
		p, heard := &s.ranks[r], 0
		for _, word := range p.heard.Bits() {
			heard += bits.OnesCount(uint(word))
		}
		switch {
		case p.plan.Algorithm != first.Algorithm || p.plan.Stride != first.Stride:
			return fmt.Errorf("rank %d runs %s by %d, rank 0 %s by %d", r, p.plan.Algorithm, p.plan.Stride, first.Algorithm, first.Stride)
		case p.plan.Scratch > 1<<20:
			return fmt.Errorf("rank %d needs %d bytes of scratch", r, p.plan.Scratch)
		case sc.Verb.Scans() && heard != r+1:
			return fmt.Errorf("rank %d hears from %d ranks, and not from just the lower ones", r, heard)
		case !sc.Verb.Scans() && !sc.Verb.Rooted() && heard < n:
			return fmt.Errorf("rank %d hears from only %d ranks", r, heard)
		case sc.inward() && r == sc.Root && heard < n:
			return fmt.Errorf("the root hears from only %d ranks", heard)
		case sc.Verb.Rooted() && !sc.inward() && p.heard.Bit(sc.Root) == 0:
			return fmt.Errorf("rank %d never hears from the root", r)
		}
	}
	return nil
}

// inward reports whether the data flow to the root.
func (sc scenario) inward() bool {
	return sc.Verb == call.Reduce || sc.Verb == call.Gather || sc.Verb == call.GatherV
}

// checkMoved compares each output, gaps included, with what the verb puts there.
func (sc scenario) checkMoved(s *simulator, parts []part) error {
	for r, p := range parts {
		var want memory
		expect := func(at, from, index, count int) {
			if count > 0 {
				want.write(at*sc.ElemSize, []stretch{{s.input(from), index, count}}, sc.ElemSize)
			}
		}
		want.write(0, []stretch{{s.of(formula{kind: staleKind, rank: int32(r)}), 0, p.dst}}, sc.ElemSize)
		switch sc.Verb {
		case call.Broadcast:
			expect(0, sc.Root, 0, p.dst)
		case call.Scatter, call.ScatterV:
			expect(0, sc.Root, parts[sc.Root].send.Offsets[r], p.dst)
		}
		for from, count := range p.recv.Counts {
			index := 0
			if parts[from].send.Offsets != nil {
				index = parts[from].send.Offsets[r]
			}
			expect(p.recv.Offsets[from], from, index, count)
		}
		dst := s.ranks[r].buffers[Dst]
		got, _ := dst.read(dst.base, p.dst, sc.ElemSize)
		if wanted, _ := want.read(0, p.dst, sc.ElemSize); !slices.Equal(got, wanted) {
			return fmt.Errorf("rank %d holds %v, want %v", r, got, wanted)
		}
	}
	return nil
}

// checkReduced checks that each output element is the finished reduction of
// that element of every rank, once each, and the same on all ranks.
func (sc scenario) checkReduced(s *simulator, parts []part) error {
	everyone, leftFold := []int{0}, s.input(0)
	for r := 1; r < len(parts); r++ {
		kind := partialKind
		if r == len(parts)-1 {
			kind = finishedKind
		}
		everyone, leftFold = append(everyone, r), s.of(formula{kind: kind, lower: leftFold, upper: s.input(r)})
	}
	complete := map[term]bool{leftFold: true}
	var first []stretch
	for r, p := range parts {
		dst, index := s.ranks[r].buffers[Dst], p.dstAt
		got, err := dst.read(dst.base, p.dst, sc.ElemSize)
		if err != nil {
			return err
		}
		for _, v := range got {
			if !complete[v.term] && !sc.Ordered && s.formulas[v.term].kind == finishedKind {
				complete[v.term] = slices.Equal(slices.Sorted(slices.Values(s.ranksIn(nil, v.term))), everyone)
			}
			if !complete[v.term] || v.index != index {
				return fmt.Errorf("rank %d holds element %d of ranks %v for element %d", r, v.index, s.ranksIn(nil, v.term), index)
			}
			index += v.count
		}
		if r == 0 {
			first = got
		} else if sc.Verb == call.AllReduce && !slices.Equal(got, first) {
			return fmt.Errorf("ranks 0 and %d fold differently", r)
		}
	}
	return nil
}

// checkScanned checks that each output is the finished reduction of its prefix of the ranks, in their order.
func (sc scenario) checkScanned(s *simulator, parts []part) error {
	if sc.Verb == call.ExScan && slices.ContainsFunc(s.ranks[0].plan.Steps, func(step Step) bool { return step.Action != Send }) {
		return errors.New("rank 0 does more than send")
	}
	first := int(sc.Verb - call.Scan)
	prefix, running, leftFold := []int{0}, s.input(0), s.input(0)
	for r := first; r < len(parts); r++ {
		if last := r - first; last > 0 {
			leftFold = s.of(formula{kind: finishedKind, lower: running, upper: s.input(last)})
			prefix, running = append(prefix, last), s.of(formula{kind: partialKind, lower: running, upper: s.input(last)})
		}
		if folded := s.ranks[r].plan.Folded; folded != len(prefix) {
			return fmt.Errorf("rank %d would divide by %d", r, folded)
		}
		dst, index := s.ranks[r].buffers[Dst], 0
		got, err := dst.read(dst.base, parts[r].dst, sc.ElemSize)
		if err != nil {
			return err
		}
		for _, v := range got {
			right := v.term == leftFold || !sc.Ordered && s.formulas[v.term].kind == finishedKind && slices.Equal(s.ranksIn(nil, v.term), prefix)
			if !right || v.index != index {
				return fmt.Errorf("rank %d holds element %d of ranks %v for element %d", r, v.index, s.ranksIn(nil, v.term), index)
			}
			index += v.count
		}
	}
	return nil
}
