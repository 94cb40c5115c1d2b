//go:build linux

package faulttest

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

var (
	rounds    = flag.Int("rounds", 0, "how many rounds TestRandomFaults plays; by default, one of each scenario or a sample of those")
	firstSeed = flag.Int("seed", 0, "the seed of its first round")
)

// A scenario is a kind of round.
type scenario struct {
	name string
	// draw makes a round's random choices, completes its job, and returns what the ranks do.
	draw func(j *job, random *rand.Rand) func(*rank)
}

// Seeds take the scenarios in turn, and each scenario takes the layouts in turn.
var (
	scenarios = slices.Concat(
		strikes("collectives", newCollectives, 20, blows...),
		strikes("checkpoints", newCheckpoints, 4, append(blows, kill)...),
		strikes("pipeline", newStage, 4, blows...),
		[]scenario{
			healing("one rank", oneDeath), healing("rank 0", deathOfRank0), healing("several ranks", severalDeaths),
			healing("death in heal", secondDeath(joining)), healing("death in heal", secondDeath(joining)),
			healing("death in restore", secondDeath(restoring)), healing("late process", lateProcess),
			{"heal no replacement", drawUnreplaced},
			growing("member", true), growing("member", true), growing("newcomer", false),
		},
	)
	layouts = []job{
		{config: engine.Config{Transport: "shm"}}, {config: engine.Config{Transport: "tcp"}}, {nodes: 2},
		{config: engine.Config{Transport: "shm"}}, {config: engine.Config{Transport: "tcp"}}, {nodes: 2, config: engine.Config{TLS: true}},
	}
)

// TestRandomFaults strikes a random rank at a random moment of a random workload.
// No call may hang or succeed with a wrong result, every rank must blame the
// victim, and the survivors must be able to shrink, heal or grow. With -v it reports how long
// the last rank took to have its error.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	delays := make(map[string][]time.Duration)
	stride := 1
	if *rounds == 0 && !testkit.Slow() && !testkit.Race {
		stride = 5
	}
	for seed := *firstSeed; seed < *firstSeed+cmp.Or(*rounds, len(scenarios)); seed += stride {
		turn, which := seed/len(scenarios), seed%len(scenarios)
		s, j := scenarios[which], layouts[(turn+which)%len(layouts)]
		t.Run(fmt.Sprint(seed, " ", s.name), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			j.size = 3 + random.IntN(3)
			if random.IntN(100) == 0 { // it costs as much as twenty others
				j.size = 18
			}
			j.args = []string{"-rounds=1", "-seed=" + strconv.Itoa(seed)}
			play := s.draw(&j, random)
			if delay, ok := longestDelay(j.run(t, play)); ok {
				mu.Lock()
				defer mu.Unlock()
				delays[s.name] = append(delays[s.name], delay)
			}
		})
	}
	t.Cleanup(func() {
		for _, name := range slices.Sorted(maps.Keys(delays)) {
			d := slices.Sorted(slices.Values(delays[name]))
			t.Logf("%s: %d rounds, median %v, longest %v", name, len(d), d[len(d)/2], d[len(d)-1])
		}
	})
}

// randomFuse is about as likely to be of any order of magnitude, from 50 µs to 50 ms. So it
// can hit any part of a call that takes milliseconds on one machine, and far longer on another.
func randomFuse(random *rand.Rand) time.Duration {
	return time.Duration(50e3 * math.Pow(1000, random.Float64()))
}

var delayLine = regexp.MustCompile(`(?m)^error after (\S+)$`)

func longestDelay(outputs []string) (longest time.Duration, ok bool) {
	for _, output := range outputs {
		if match := delayLine.FindStringSubmatch(output); match != nil {
			delay, _ := time.ParseDuration(match[1])
			longest, ok = max(longest, delay), true
		}
	}
	return longest, ok
}
