package schedule

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

var (
	draws      = flag.Int("draws", 1, "how many times to draw the root, sizes and aliasing of each small scenario")
	exhaustive = flag.Bool("exhaustive", false, "simulate even the plans of n steps a rank on 1,024 ranks")
)

func TestMain(m *testing.M) { testkit.Main(m) }

func layout(n int, node func(rank int) int) []int {
	nodes := make([]int, n)
	for r := range nodes {
		nodes[r] = node(r)
	}
	return nodes
}

func oneNode(n int) []int { return make([]int, n) }

func nodesOf(n, size int) []int { return layout(n, func(r int) int { return r / size }) }

func roundRobin(n, nodes int) []int { return layout(n, func(r int) int { return -7 * (r % nodes) }) }

// scattered has uneven, interleaved nodes, some of them of one rank.
func scattered(n int) []int {
	random := rand.New(rand.NewPCG(uint64(n), 1))
	return layout(n, func(int) int { return random.IntN(1 + random.IntN(n/2+1)) })
}

func layouts(n int) [][]int {
	all := [][]int{oneNode(n), nodesOf(n, 1), nodesOf(n, 2), nodesOf(n, n/2+1), roundRobin(n, 3), scattered(n)}
	slices.SortFunc(all, slices.Compare)
	return slices.CompactFunc(all, slices.Equal)
}

// variants returns a request for the model's choice and for each algorithm of a verb.
func variants(verb call.Verb, nodes []int) []Request {
	all := methodSets[verb]
	requests := []Request{{Verb: verb}}
	for _, m := range all.flat {
		requests = append(requests, Request{Verb: verb, Algorithm: methodNames[m]})
	}
	if NewTopology(0, nodes).layered() {
		for _, m := range all.twoLevel {
			requests = append(requests, Request{Verb: verb, Algorithm: twoLevelNames[m]})
		}
	}
	for _, m := range all.ordered {
		requests = append(requests, Request{Verb: verb, Algorithm: methodNames[m], Ordered: true})
	}
	if verb.Reduces() || verb == call.AllToAllV {
		requests = append(requests, Request{Verb: verb, Ordered: verb.Reduces(), Sparse: verb == call.AllToAllV})
	}
	return requests
}

// draw completes r with a random root, element size, aliasing and blocks.
func draw(random *rand.Rand, r Request, nodes []int) scenario {
	sizes := [][2]int{{4, 4}, {2, 4}, {1, 8}, {8, 16}, {16, 16}}[random.IntN(5)]
	r.Root, r.ElemSize, r.PartialSize = random.IntN(len(nodes)), sizes[0], sizes[0]
	if r.Verb.Reduces() {
		r.PartialSize = sizes[1]
	}
	return scenario{Request: r, nodes: nodes, inPlace: random.IntN(2) == 0, seed: random.Uint64()}
}

func simulate(t *testing.T, sc scenario) *simulator {
	t.Helper()
	s, err := sc.simulate()
	require.NoError(t, err, "%v: %s", sc, s.ranks[0].plan.Algorithm)
	return s
}

func build(sc scenario, rank int) *Plan {
	var p Plan
	args := sc.part(rank)
	p.Build(NewTopology(rank, sc.nodes), &args.Request)
	return &p
}

func forEachVerb(t *testing.T, test func(t *testing.T, verb call.Verb, random *rand.Rand)) {
	for verb := range call.Send {
		t.Run(verb.String(), func(t *testing.T) {
			t.Parallel()
			test(t, verb, rand.New(rand.NewPCG(uint64(verb), 0)))
		})
	}
}

func TestEveryAlgorithmOnFewRanks(t *testing.T) {
	forEachVerb(t, func(t *testing.T, verb call.Verb, random *rand.Rand) {
		for _, n := range testkit.Cases([]int{1, 2, 3, 4}, 5, 6, 7, 8, 9) {
			for _, nodes := range layouts(n) {
				for _, r := range slices.Repeat(variants(verb, nodes), *draws) {
					for i := range 9 {
						sc := draw(random, r, nodes)
						sc.Count = 1 << 40
						pass, frame := build(sc, 0).Stride, MaxFrame/sc.PartialSize
						sc.Count = []int{0, 1, n - 1, 73, frame/n - 1, frame + 1, pass - 1, pass + 1, 1 + random.IntN(3*pass)}[i]
						simulate(t, sc)
					}
				}
			}
		}
	})
}

// Beyond directRanks the trees get deeper, gathers are paced and ordered folds change their shape.
func TestEveryAlgorithmOnDozensOfRanks(t *testing.T) {
	forEachVerb(t, func(t *testing.T, verb call.Verb, random *rand.Rand) {
		for _, nodes := range testkit.Cases([][]int{oneNode(17), scattered(29)}, oneNode(16), nodesOf(24, 1), nodesOf(32, 16), roundRobin(37, 2)) {
			for _, r := range slices.Repeat(variants(verb, nodes), *draws) {
				for _, bytes := range testkit.Cases([]int{1000, MaxFrame + 16}, 0, 5*MaxFrame/2) {
					sc := draw(random, r, nodes)
					sc.Count = bytes / sc.PartialSize
					simulate(t, sc)
				}
			}
		}
	})
}

func peersOf(p *Plan) int {
	peers := slices.Clone(p.Peers)
	for i := range p.Steps {
		if receives(&p.Steps[i]) {
			peers = append(peers, p.Steps[i].Peer)
		}
	}
	slices.Sort(peers)
	return len(slices.Compact(peers))
}

// manyRanks returns how many ranks to simulate. Some plans cost the simulator n² in all.
func manyRanks(quadratic bool) int {
	if quadratic && !*exhaustive || !testkit.Slow() {
		return 100
	}
	return 1024
}

// Little data on many ranks must take few hops, whatever the verb and layout.
func TestManyRanksTakeFewHops(t *testing.T) {
	forEachVerb(t, func(t *testing.T, verb call.Verb, random *rand.Rand) {
		n := manyRanks(verb >= call.AllToAll && !verb.Rooted())
		few := manyRanks(verb > call.ExScan && !verb.Rooted()) // interleaved blocks are packed one by one
		for i, nodes := range [][]int{oneNode(n), nodesOf(n-24, 1), scattered(few - 1)} {
			sc := draw(random, Request{Verb: verb, Count: i, Ordered: i == 0}, nodes)
			s := simulate(t, sc)
			if verb != call.GatherV && verb != call.AllToAllV { // these serve peersAhead peers at a time
				for r := range s.ranks {
					require.LessOrEqual(t, s.ranks[r].hops, 2*log2(len(nodes))+4, "%v: rank %d", sc, r)
				}
			}
		}
	})
}

func TestEveryAlgorithmOnManyRanks(t *testing.T) {
	forEachVerb(t, func(t *testing.T, verb call.Verb, random *rand.Rand) {
		for _, r := range variants(verb, nodesOf(4, 2)) {
			blocks := verb > call.ExScan
			n := manyRanks(blocks || strings.HasSuffix(r.Algorithm, "ring"))
			r.Count = 4001
			if blocks {
				r.Count = 3
			}
			simulate(t, draw(random, r, nodesOf(n, 7)))
		}
	})
}

func TestPeersAreLogarithmic(t *testing.T) {
	const n = 1024
	forEachVerb(t, func(t *testing.T, verb call.Verb, random *rand.Rand) {
		for _, nodes := range testkit.Cases([][]int{nodesOf(n, 8)}, oneNode(n), nodesOf(n-1, 1), scattered(n)) {
			limit := 3 * log2(n)
			if NewTopology(0, nodes).largest > sharedMemory.radix {
				limit += 3 * sharedMemory.radix
			}
			for _, count := range []int{0, 1, 1 << 10, 1 << 16, 1 << 24} {
				for _, ordered := range []bool{false, true} {
					sc := draw(random, Request{Verb: verb, Count: count, Ordered: ordered}, nodes)
					for _, rank := range []int{0, sc.Root, len(nodes) - 1, random.IntN(len(nodes))} {
						forced := verb == call.AllToAllV || verb == call.AllToAll && count > 1 ||
							rank == sc.Root && (verb == call.GatherV || verb == call.ScatterV)
						if !forced {
							require.LessOrEqual(t, peersOf(build(sc, rank)), limit, "%v: rank %d", sc, rank)
						}
					}
				}
			}
		}
	})
}

func TestPlansDoNotGrowWithTheMessage(t *testing.T) {
	forEachVerb(t, func(t *testing.T, verb call.Verb, random *rand.Rand) {
		for _, nodes := range layouts(7) {
			for _, r := range variants(verb, nodes) {
				sc := draw(random, r, nodes)
				sc.Count = 1 << 32
				large := build(sc, sc.Root)
				sc.Count, sc.Algorithm = 1<<42, large.Algorithm
				huge := build(sc, sc.Root)
				require.Len(t, huge.Steps, len(large.Steps), "%v", sc)
				require.LessOrEqual(t, huge.Scratch, 1<<20, "%v", sc)
			}
		}
	})
}

func TestOffsetsBeyond32Bits(t *testing.T) {
	for _, verb := range []call.Verb{call.AllReduce, call.AllGather, call.ReduceScatter} {
		simulate(t, scenario{Request: Request{Verb: verb, Count: 1<<32 + 100, ElemSize: 1, PartialSize: 1}, nodes: nodesOf(2, 1), inPlace: true})
	}
}

func TestBuildDoesNotAllocate(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for verb := range call.Send {
		for _, nodes := range [][]int{oneNode(7), scattered(29)} {
			for _, r := range variants(verb, nodes) {
				for _, r.Count = range []int{5, 1 << 20} {
					sc := draw(random, r, nodes)
					args, topology := sc.part(sc.Root), NewTopology(sc.Root, nodes)
					var p Plan
					allocs := testing.AllocsPerRun(10, func() {
						request := args.Request // on the stack, unless Build lets it escape
						p.Build(topology, &request)
					})
					require.Zero(t, allocs, "%v", sc)
					require.Equal(t, fmt.Sprint(*build(sc, sc.Root)), fmt.Sprint(p), "%v: reuse changes the plan", sc)
				}
			}
		}
	}
}

func TestOverride(t *testing.T) {
	used := map[string]bool{}
	for verb := range call.Send {
		nodes := nodesOf(6, 2)
		for _, r := range variants(verb, nodes) {
			r.Count, r.ElemSize, r.PartialSize = 10, 4, 4
			if name := build(scenario{Request: r, nodes: nodes}, 0).Algorithm; r.Algorithm != "" {
				require.Equal(t, r.Algorithm, name, verb)
				used[name] = true
			}
		}
	}
	require.ElementsMatch(t, Algorithms(), slices.Collect(maps.Keys(used)))

	for _, ignored := range []Request{{Algorithm: "none"}, {Algorithm: "direct"}, {Algorithm: "nodes-ring"}, {Algorithm: "ring", Ordered: true}} {
		sc := scenario{Request: ignored, nodes: oneNode(40)}
		sc.Verb, sc.Count, sc.ElemSize, sc.PartialSize = call.AllReduce, 10, 4, 4
		got := build(sc, 0)
		sc.Algorithm = ""
		require.Equal(t, build(sc, 0), got, ignored.Algorithm)
	}
}

func TestGatherVPacesItsSenders(t *testing.T) {
	for _, count := range []int{10, MaxFrame} {
		s := simulate(t, scenario{Request: Request{Verb: call.GatherV, Root: 99, Count: count, ElemSize: 4}, nodes: nodesOf(100, 4)})
		require.LessOrEqual(t, s.ranks[99].mostWaiting, peersAhead)
	}
}

func TestAllToAllVComparesBlockLengths(t *testing.T) {
	for _, lengths := range [][2]int{{0, 1024}, {1024, 0}, {MaxFrame, 2 * MaxFrame}} {
		sc := scenario{Request: Request{Verb: call.AllToAllV, Count: 3 * MaxFrame, ElemSize: 1}, nodes: oneNode(5)}
		s, parts := sc.prepare()
		parts[1].Send.Counts[3], parts[1].Send.Offsets[3] = lengths[0], 0
		parts[3].Recv.Counts[1], parts[3].Recv.Offsets[1] = lengths[1], 0
		for _, r := range []int{1, 3} {
			s.ranks[r].plan.Build(NewTopology(r, sc.nodes), &parts[r].Request)
		}
		require.ErrorContains(t, s.run(), "mismatch")
	}
}

func TestSparseAllToAllVSkipsEmptyBlocks(t *testing.T) {
	sc := scenario{Request: Request{Verb: call.AllToAllV, Sparse: true, ElemSize: 4}, nodes: nodesOf(64, 1)}
	require.LessOrEqual(t, peersOf(&simulate(t, sc).ranks[0].plan), 2*log2(64))
}

func TestUncheckedAllToAllVHasNoBarrier(t *testing.T) {
	for _, n := range []int{3, 64} {
		sc := scenario{Request: Request{Verb: call.AllToAllV, Sparse: true, Unchecked: true, ElemSize: 4}, nodes: nodesOf(n, 1)}
		require.Empty(t, build(sc, 0).Steps)
	}
}

// Two ranks never need to send a partial, which may be many times as wide.
func TestTwoRanksSendNoPartials(t *testing.T) {
	for _, count := range []int{16, 1 << 22} {
		for _, nodes := range layouts(2) {
			s := simulate(t, scenario{Request: Request{Verb: call.AllReduce, Count: count, ElemSize: 1, PartialSize: 8}, nodes: nodes})
			require.Equal(t, count, s.ranks[0].bytesSent)
		}
	}
}

// The other tests are worth only as much as the faults that the simulator finds.
func TestSimulatorFindsFaults(t *testing.T) {
	sc := scenario{Request: Request{Verb: call.AllReduce, Count: 100, ElemSize: 2, PartialSize: 4, Algorithm: "doubling"}, nodes: oneNode(4)}
	faults := map[string]func(steps []Step){ // send, combine, send, combine
		"deadlock":             func(s []Step) { s[3].Peer = 3 },
		"mismatch":             func(s []Step) { s[0].Left++ },
		"that was written":     func(s []Step) { s[1], s[2] = s[2], s[1] },
		"fold differently":     func(s []Step) { s[3].A, s[3].B = s[3].B, s[3].A },
		"of ranks [0 2 3]":     func(s []Step) { s[3].A = Ref{Space: Src} },
		"stale or finished":    func(s []Step) { s[1].A.Space = Dst },
		"elements at byte 2 o": func(s []Step) { s[3].Out.Offset = 2 },
	}
	for want, inject := range faults {
		s, parts := sc.prepare()
		inject(s.ranks[0].plan.Steps)
		err := s.run()
		if err == nil {
			err = sc.checkReduced(s, parts)
		}
		require.ErrorContains(t, err, want)
	}
}

func BenchmarkBuild(b *testing.B) {
	for _, nodes := range [][]int{oneNode(2), oneNode(8), nodesOf(2, 1), nodesOf(1024, 8)} {
		topology := NewTopology(0, nodes)
		b.Run(fmt.Sprintf("ranks=%d/nodes=%d", len(nodes), topology.nodes()), func(b *testing.B) {
			var p Plan
			for b.Loop() {
				p.Build(topology, &Request{Verb: call.AllReduce, Count: 2, ElemSize: 4, PartialSize: 4})
			}
		})
	}
}

// The number of cores must not change a result, so the root has to fold as the other methods on a node do.
func TestOversubscribedNodeFoldsInRankOrder(t *testing.T) {
	for n := 3; n <= 16; n++ {
		r := Request{Verb: call.AllReduce, Count: 8 << 10, ElemSize: 4, PartialSize: 4, Oversubscribed: true}
		var root, leaf Plan
		root.Build(NewTopology(0, oneNode(n)), &r)
		leaf.Build(NewTopology(n-1, oneNode(n)), &r)
		assert.Equal(t, 1, peersOf(&leaf))
		next := 1
		for _, step := range root.Steps {
			if step.Action == Combine {
				assert.Equal(t, []int{next, int(Wire)}, []int{step.Peer, int(step.B.Space)})
				next++
			}
		}
		assert.Equal(t, n, next)
	}
}
