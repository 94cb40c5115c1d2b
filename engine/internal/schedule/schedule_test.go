package schedule

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/testkit"
)

var draws = flag.Int("draws", 1, "how many times to draw the root, sizes and aliasing of each small scenario")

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
	all := repertoires[verb]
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
		for n := 1; n <= 9; n++ {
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
		for _, nodes := range [][]int{oneNode(16), oneNode(17), nodesOf(24, 1), nodesOf(32, 16), roundRobin(37, 2), scattered(29)} {
			for _, r := range slices.Repeat(variants(verb, nodes), *draws) {
				for _, bytes := range []int{0, 1000, MaxFrame + 16, 5 * MaxFrame / 2} {
					sc := draw(random, r, nodes)
					sc.Count = bytes / sc.PartialSize
					simulate(t, sc)
				}
			}
		}
	})
}
