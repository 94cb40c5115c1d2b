//go:build linux

package faulttest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
)

var (
	rounds    = flag.Int("rounds", 36, "how many rounds TestRandomFaults plays")
	firstSeed = flag.Int("seed", 0, "the seed of its first round")
)

// A blow is what happens to a round's victim.
type blow string

const (
	kill     blow = "kill"
	freeze   blow = "freeze"
	pause    blow = "pause"
	cancel   blow = "cancel"
	abort    blow = "abort"
	mismatch blow = "mismatch"
)

var (
	blows     = []blow{kill, freeze, pause, cancel, abort, mismatch}
	sentinels = map[blow]error{
		kill: engine.ErrPeerLost, freeze: context.DeadlineExceeded, cancel: context.Canceled,
		abort: engine.ErrAborted, mismatch: engine.ErrMismatch,
	}
	layouts = []job{
		{config: engine.Config{Transport: "shm"}}, {config: engine.Config{Transport: "tcp"}},
		{config: engine.Config{Transport: "shm"}}, {config: engine.Config{Transport: "tcp"}},
		{nodes: 2}, {nodes: 2, config: engine.Config{TLS: true}},
	}
)

// A round is a job, a workload and a blow, all drawn from one seed.
type round struct {
	job
	random *rand.Rand
	blow   blow
	victim int
	at     int           // the step at which the blow is set off
	fuse   time.Duration // and how much later it lands
	shared bool
	exits  bool // survivors exit on their error, instead of shrinking
}

func newRound(seed int) round {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	p := round{job: layouts[seed/len(blows)%len(layouts)], random: random, blow: blows[seed%len(blows)]}
	if p.size = 3 + random.IntN(3); random.IntN(40) == 0 {
		p.size = 18
	}
	p.hasty = p.blow != mismatch // which is settled as soon as all ranks have made the call
	p.args = []string{"-rounds=1", "-seed=" + strconv.Itoa(seed)}
	p.victim, p.at, p.fuse = random.IntN(p.size), random.IntN(20), time.Duration(random.IntN(2000))*time.Microsecond
	p.shared, p.exits = random.IntN(2) == 0, random.IntN(2) == 0 && p.blow != freeze && p.blow != pause
	return p
}

// TestRandomFaults strikes a random rank at a random moment of a random workload.
// No call may hang or succeed with a wrong result, every rank must blame the
// victim, and the survivors must be able to go on. With -v it reports how long
// the last rank took to have its error.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	delays := make(map[blow][]time.Duration)
	for seed := *firstSeed; seed < *firstSeed+*rounds; seed++ {
		p := newRound(seed)
		t.Run(fmt.Sprint(seed, " ", p.blow), func(t *testing.T) {
			t.Parallel()
			if delay, ok := longestDelay(p.run(t, p.play)); ok {
				mu.Lock()
				defer mu.Unlock()
				delays[p.blow] = append(delays[p.blow], delay)
			}
		})
	}
	t.Cleanup(func() {
		for _, b := range blows {
			if d := slices.Sorted(slices.Values(delays[b])); d != nil {
				t.Logf("%s: %d rounds, median %v, longest %v", b, len(d), d[len(d)/2], d[len(d)-1])
			}
		}
	})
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

const (
	struck        = "struck" // the note of when the blow landed
	freezeTimeout = 2 * time.Second
)

func (p round) play(r *rank) {
	w := newWorkload(r, r.dup("work", engine.WithTimeout(map[blow]time.Duration{freeze: freezeTimeout}[p.blow])), p.shared)
	r.meet()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	thawer := r.me == (p.victim+1)%p.size
	if thawer && p.blow == pause {
		helpers.Go(func() {
			thaw := r.frozen(p.victim)
			time.Sleep(p.fuse * 300)
			thaw()
		})
	}

	err := p.work(w, &helpers)
	if p.blow == pause {
		require.NoError(r, err)
		return
	}
	now := time.Now()
	blowTime, _ := strconv.ParseInt(r.await(struck), 10, 64)
	delay := now.Sub(time.Unix(0, blowTime)).Round(10 * time.Microsecond)
	if p.blow != freeze || r.me != p.victim {
		fmt.Println("error after", delay)
	}
	p.check(w, err, delay)
	if p.exits {
		r.exit()
	}
	if p.blow == freeze && r.me != p.victim {
		if r.meet(p.victim); thawer {
			r.frozen(p.victim)()
		}
	} else if p.blow == freeze {
		r.meetings++
	}

	helpers.Wait()
	r.meet()
	w.c = r.shrinkPatiently(w.c)
	require.Equal(r, r.allBut(map[blow][]int{kill: {p.victim}}[p.blow]...), membersOf(w.c))
	require.NoError(r, w.take(r.ctx, step{verb: call.AllReduce, count: 50_000}))
}

// work takes steps until one fails, or well past a pause.
func (p round) work(w *workload, helpers *sync.WaitGroup) error {
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	note := func() { w.post(struck, strconv.FormatInt(time.Now().UnixNano(), 10)) }
	strike := map[blow]func(){kill: w.die, freeze: w.freeze, pause: w.freeze, cancel: stop, abort: func() { w.c.Abort(nil) }}[p.blow]
	setOff := sync.OnceFunc(func() {
		if w.me == p.victim && p.blow == mismatch {
			note()
		} else if w.me == p.victim {
			helpers.Go(func() {
				time.Sleep(p.fuse)
				note()
				strike()
			})
		}
	})
	defer setOff() // on an overloaded machine a call can time out before the blow
	for number := 0; p.blow != pause || number < p.at+30; number++ {
		s := randomStep(p.random, number, p.size)
		if number == p.at && p.blow == mismatch {
			s = p.disagree(s, w.me)
		}
		if number == p.at {
			setOff()
		}
		err := w.take(ctx, s)
		if err != nil && p.blow == cancel {
			err = w.c.Barrier(ctx) // a message may have ended alone
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// disagree makes s a collective that the victim gets wrong.
func (p round) disagree(s step, me int) step {
	if s.verb == call.Send {
		s.verb = call.AllReduce
	}
	switch way := p.random.IntN(3); {
	case me != p.victim:
	case s.verb == call.Barrier:
		s.verb = call.Reduce
	case way == 0:
		s.verb = call.Barrier
	case way == 1 && s.verb.Rooted():
		s.root = (s.root + 1) % p.size
	default:
		s.count++
	}
	return s
}

func (p round) check(w *workload, err error, delay time.Duration) {
	if p.blow != freeze {
		w.blames(err, sentinels[p.blow], p.victim)
		return
	}
	// A receive may time out before a stall check has followed the waits, and then blames its own peer.
	failure, ok := errors.AsType[*engine.OpError](err)
	require.True(w, ok && errors.Is(err, sentinels[freeze]), err)
	if failure.Seq > 0 && p.size <= 16 && w.me != p.victim && delay > freezeTimeout {
		assert.Contains(w, failure.Ranks, p.victim, err)
	}
}
