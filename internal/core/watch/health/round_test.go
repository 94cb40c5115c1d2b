package health

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
)

// A life is one member's part in a simulated Round, in times since the start.
type life struct {
	joins, dies time.Duration
	patience    time.Duration // how long each call of Agree lasts
	leaves      bool          // it closes as soon as it has the result

	round *Round
	left  chan struct{}
}

const never = time.Hour

// A simulation runs on synctest's clock. Each delay is a function of the seed, the
// two members and the time, so the schedule does not depend on Go's scheduler.
type simulation struct {
	seed  uint64
	start time.Time
	lives []life
}

func newSimulation(seed uint64) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(ms int) time.Duration { return time.Duration(random.Int64N(int64(ms) * 1e6)) }
	s := &simulation{seed: seed, start: time.Now(), lives: make([]life, 2+random.IntN(5))}
	for rank := range s.lives {
		l := life{joins: upTo(10), dies: never, patience: never, leaves: random.IntN(3) == 0, left: make(chan struct{})}
		l.round = NewRound(0, uint64(100+rank))
		if random.IntN(2) == 0 {
			l.dies = upTo(20 * (rank + 2)) // later coordinators die later
		}
		if random.IntN(4) == 0 {
			l.patience = time.Millisecond + upTo(30)
		}
		s.lives[rank] = l
	}
	return s
}

// ask delivers a proposal even if its sender has died meanwhile.
func (s *simulation) ask(from, to int, p Proposal) Answer {
	travel := func() {
		time.Sleep(time.Duration(call.Mix(call.Mix(s.seed, uint64(from<<8|to)), uint64(time.Since(s.start))) % 8e6))
	}
	travel()
	defer travel()
	l, now := &s.lives[to], time.Since(s.start)
	select {
	case <-l.left:
		now = never
	default:
	}
	switch {
	case now >= l.dies:
		return Answer{Report: diagnosis.Report{Presence: diagnosis.Departed}}
	case now < l.joins:
		return Answer{}
	default:
		return l.round.Answer(&p)
	}
}

// live returns what a member decided before it died, if anything.
func (s *simulation) live(me int, members []int) (survivors []Survivor) {
	l := &s.lives[me]
	alive, cancel := context.WithDeadline(context.Background(), s.start.Add(l.dies))
	defer cancel()
	time.Sleep(l.joins)
	for patience := l.patience; survivors == nil && alive.Err() == nil; patience *= 2 {
		ctx, cancel := context.WithTimeout(alive, patience)
		survivors = l.round.Agree(ctx, members, me, func(ctx context.Context, to int, p Proposal) (answer Answer) {
			if ctx.Err() == nil {
				answer = s.ask(me, to, p)
			}
			if ctx.Err() != nil {
				answer = Answer{Report: diagnosis.Report{Presence: diagnosis.Silent}}
			}
			return answer
		})
		cancel()
	}
	if l.leaves {
		close(l.left)
	}
	return survivors
}

func TestRoundAgreesUnderAnyScheduleOfDeaths(t *testing.T) {
	takeovers := 0 // rounds in which a coordinator died between proposing and deciding
	for seed := range uint64(1500) {
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(seed)
			members, decisions := make([]int, len(s.lives)), make([][]Survivor, len(s.lives))
			for rank := range members {
				members[rank] = rank
			}
			var running sync.WaitGroup
			for rank := range members {
				running.Go(func() { decisions[rank] = s.live(rank, members) })
			}
			running.Wait()

			var agreed []Survivor
			for rank, decision := range decisions {
				if decision == nil {
					require.NotEqual(t, never, s.lives[rank].dies, "seed %d: rank %d never decided", seed, rank)
					continue
				}
				if agreed == nil {
					agreed = decision
				}
				require.Equal(t, agreed, decision, "seed %d", seed)
				require.Contains(t, decision, Survivor{rank, uint64(100 + rank)}, "seed %d", seed)
			}
			for _, survivor := range agreed {
				require.Less(t, s.lives[survivor.Rank].joins, s.lives[survivor.Rank].dies, "seed %d", seed)
			}
			require.True(t, slices.IsSortedFunc(agreed, func(a, b Survivor) int { return a.Rank - b.Rank }))
			if agreed != nil && decisions[agreed[0].Rank] == nil {
				takeovers++
			}
		})
	}
	assert.Greater(t, takeovers, 50)
}

func TestListFromAnEarlierCoordinatorIsRefused(t *testing.T) {
	r, newer := NewRound(0, 0), []Survivor{{1, 0}, {2, 0}}
	assert.True(t, r.Answer(&Proposal{Survivors: newer, Ballot: 1}).Vote.Joined)
	assert.False(t, r.Answer(&Proposal{Survivors: []Survivor{{0, 0}, {1, 0}, {2, 0}}}).Vote.Joined)
	assert.Equal(t, newer, r.held)
}
