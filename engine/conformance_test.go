package engine_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/testing/conformance"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

var (
	conformanceSeed  = flag.Uint64("conformance.seed", 1, "seed of the conformance suite and its property test")
	conformanceHeavy = flag.Bool("conformance.heavy", false, "run the cases that need 4 GiB of memory or a minute")
)

// layout is a job to run the suite on.
type layout struct {
	// nodes has a letter for each rank, which names its node.
	nodes        string
	transport    string
	reproducible bool
}

func (l layout) String() string {
	name := l.nodes + "-" + l.transport
	if l.reproducible {
		name += "-reproducible"
	}
	return name
}

func (l layout) suite() conformance.Suite { return conformance.Suite{Reproducible: l.reproducible} }

// seed differs between layouts, so that together they cover more.
func (l layout) seed() uint64 {
	seed := *conformanceSeed
	for _, letter := range l.String() {
		seed = seed*31 + uint64(letter)
	}
	return seed
}

// run runs a job of goroutines. Those of a layout of several nodes meet as
// processes would.
func (l layout) run(t *testing.T, rank func(context.Context, *engine.Comm) error) error {
	cfg := engine.Config{Transport: l.transport, Reproducible: l.reproducible}
	if l.transport != "auto" {
		return engine.RunLocal(testkit.Context(t), len(l.nodes), cfg, rank)
	}
	cfg.Size, cfg.Token, cfg.Addr = len(l.nodes), "conformance", "file:"+filepath.Join(t.TempDir(), "rendezvous")
	group, ctx := errgroup.WithContext(testkit.Context(t))
	for r, node := range l.nodes {
		cfg := cfg
		cfg.Rank, cfg.HostID = r, string(node)
		group.Go(func() error {
			return joinAndRun(ctx, cfg, func(ctx context.Context, c *engine.Comm) error {
				for peer, other := range l.nodes {
					if c.SameNode(peer) != (other == node) {
						return fmt.Errorf("on rank %d of %v, SameNode(%d) is %t", r, l, peer, c.SameNode(peer))
					}
				}
				return rank(ctx, c)
			})
		})
	}
	return group.Wait()
}

func joinAndRun(ctx context.Context, cfg engine.Config, rank func(context.Context, *engine.Comm) error) error {
	c, err := engine.Init(ctx, cfg)
	if err != nil {
		return err
	}
	if err = rank(ctx, c); err != nil {
		c.Abort(err)
	}
	return errors.Join(err, c.Close())
}

// check runs a check on l, as a subtest.
func (l layout) check(t *testing.T, check func(context.Context, *engine.Comm, uint64) error) {
	t.Run(l.String(), func(t *testing.T) {
		require.NoError(t, l.run(t, func(ctx context.Context, c *engine.Comm) error { return check(ctx, c, l.seed()) }))
	})
}

// affordable drops the jobs of more than so many ranks under the race detector,
// which makes each ten times dearer. It still sees some in the property test.
func affordable(layouts []layout, ranks int) []layout {
	return slices.DeleteFunc(layouts, func(l layout) bool { return testkit.Race && len(l.nodes) > ranks })
}

// From four ranks on, these take other algorithms to fold from the left.
func TestReproducibleScansAndOwnOperators(t *testing.T) {
	l := layout{"aaaaaa", "shm", true}
	for _, check := range l.suite().Checks() {
		if check.Name == "scans" || check.Name == "own operators" {
			l.check(t, check.Run)
		}
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, l := range affordable(testkit.Cases([]layout{
		{"a", "shm", false},
		{"aaa", "shm", true},
		{"aba", "auto", false},
	}, []layout{
		{"aa", "shm", false},
		{"aaaa", "shm", false},
		{"aaaaa", "shm", false},
		{"aaaaaaa", "shm", false},
		{"aa", "tcp", false},
		{"aaa", "tcp", false},
		{"aaaaa", "tcp", false},
		{"aaaaaaaaa", "tcp", true},
		{"aabb", "auto", false},
		{"abaca", "auto", false},
		{"abbabb", "auto", true},
		{"aaabbccc", "auto", false},
	}...), 4) {
		l.check(t, l.suite().Run)
	}
}

// allocations checks every verb only in the slow run, as each takes hundreds of calls and two collections.
func allocations(ctx context.Context, c *engine.Comm, seed uint64) error {
	if testkit.Slow() {
		return conformance.Allocations(ctx, c, seed)
	}
	return conformance.Allocations(ctx, c, seed, call.AllReduce)
}

var conformanceRank = procs.Define("conformance", func(ctx context.Context, args []string) error {
	seed, err := strconv.ParseUint(args[0], 10, 64)
	if err != nil {
		return err
	}
	suite := conformance.Suite{Reproducible: os.Getenv("LBCOMM_REPRODUCIBLE") == "true"}
	return joinAndRun(ctx, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		if err := suite.Run(ctx, c, seed); err != nil || testkit.Race {
			return err
		}
		return allocations(ctx, c, seed)
	})
})

func TestConformanceBetweenProcesses(t *testing.T) {
	t.Parallel()
	layouts := testkit.Cases([]layout{{"aa", "shm", false}}, layout{"aaaa", "shm", true}, layout{"aaa", "tcp", false}, layout{"aabab", "auto", false})
	for _, l := range affordable(layouts, 3) {
		t.Run(l.String(), func(t *testing.T) {
			job := procs.Start(t, procs.Spec{
				Program: conformanceRank, Size: len(l.nodes), Args: []string{strconv.FormatUint(l.seed(), 10)},
				Env: func(rank int) []string {
					return []string{
						"LBCOMM_HOST_ID=" + l.nodes[rank:rank+1],
						"LBCOMM_TRANSPORT=" + l.transport,
						"LBCOMM_REPRODUCIBLE=" + strconv.FormatBool(l.reproducible),
					}
				},
			})
			require.NoError(t, job.Wait(testkit.Context(t)))
		})
	}
}

// TestCollectiveProperties makes random calls on random layouts, one by one and
// then all at once.
func TestCollectiveProperties(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set(strconv.FormatUint(*conformanceSeed, 10)))
	}
	rapid.Check(t, func(rt *rapid.T) {
		ranks := rapid.IntRange(1, 9).Draw(rt, "ranks")
		l := layout{
			nodes:        rapid.StringOfN(rapid.RuneFrom([]rune("abcd")), ranks, ranks, -1).Draw(rt, "nodes"),
			transport:    rapid.SampledFrom([]string{"shm", "tcp", "auto"}).Draw(rt, "transport"),
			reproducible: rapid.Bool().Draw(rt, "reproducible"),
		}
		cases := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) conformance.Case {
			// IntRange would favour the first few verbs and types.
			choose := func(n int) int { return int(rapid.Uint64().Draw(rt, "choice") % uint64(n)) }
			return conformance.Draw(choose, ranks, 4<<20)
		}), 1, 40).Draw(rt, "cases")

		require.NoError(rt, l.run(t, func(ctx context.Context, c *engine.Comm) error {
			if err := l.suite().Try(ctx, c, cases...); err != nil {
				return err
			}
			return l.suite().TryAtOnce(ctx, []*engine.Comm{c}, [][]conformance.Case{cases})
		}))
	})
}

var bothTransports = []string{"shm", "tcp"}

func TestUnevenAllToAll(t *testing.T) {
	t.Parallel()
	// Each job stays well within a test's deadline.
	jobs, matrices := uint64(1), 2
	switch {
	case *conformanceHeavy:
		jobs, matrices = 10, 100
	case testkit.Slow():
		matrices = 10
	}
	for _, transport := range bothTransports {
		for job := range jobs {
			layout{"aaaaa", transport, false}.check(t, func(ctx context.Context, c *engine.Comm, seed uint64) error {
				return conformance.Suite{}.UnevenAllToAll(ctx, c, seed+job, matrices)
			})
		}
	}
}

func TestAllReduceBeyond2GiB(t *testing.T) {
	if !*conformanceHeavy {
		t.Skip("needs 4 GiB of memory: pass -conformance.heavy")
	}
	for _, transport := range bothTransports {
		layout{"aa", transport, false}.check(t, conformance.Huge)
		runtime.GC()
	}
}

func TestBlockingCallsDoNotAllocate(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	for _, l := range testkit.Cases([]layout{{"aa", "tcp", false}}, layout{"aa", "shm", false}, layout{"aaa", "shm", true}) {
		l.check(t, allocations)
	}
}
