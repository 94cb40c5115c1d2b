//go:build linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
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
)

// A workload is what the ranks do on a communicator until the blow lands.
type workload interface {
	// take makes one step, and checks its result if it succeeds.
	take(ctx context.Context, number int) error
	// abort makes this rank give up. It is called beside take.
	abort()
	// resume checks that the survivors can go on, with their new communicator.
	resume(c *engine.Comm)
}

// A round is a workload and a blow, all drawn from one seed.
type round struct {
	random      *rand.Rand
	newWorkload func(*rank, round, *engine.Comm) workload
	steps       int
	blow        blow
	victim      int
	at          int     // the step at which the blow is set off, below steps
	fuse        float64 // and how much later it lands, from 0 to 1
	exits       bool    // survivors exit on their error, instead of shrinking
}

// strikes returns a scenario for each blow, which is set off within the given number of steps.
func strikes(name string, newWorkload func(*rank, round, *engine.Comm) workload, steps int, blows ...blow) (all []scenario) {
	for _, b := range blows {
		all = append(all, scenario{fmt.Sprint(name, " ", b), func(j *job, random *rand.Rand) func(*rank) {
			j.hasty = b != mismatch // which is settled as soon as all ranks have made the call
			j.long = b == freeze
			return round{
				random: random, newWorkload: newWorkload, steps: steps, blow: b,
				victim: random.IntN(j.size), at: random.IntN(steps), fuse: random.Float64(),
				exits: random.IntN(2) == 0 && b != freeze && b != pause,
			}.play
		}})
	}
	return all
}

func (p round) isMismatchAt(step int) bool { return p.blow == mismatch && step == p.at }

func (p round) shareOf(d time.Duration) time.Duration { return time.Duration(p.fuse * float64(d)) }

const (
	struck        = "struck" // the note of when the blow landed
	freezeTimeout = 2 * time.Second
	longestPause  = 600 * time.Millisecond
)

func (p round) play(r *rank) {
	c := r.dup("work", engine.WithTimeout(map[blow]time.Duration{freeze: freezeTimeout}[p.blow]))
	w := p.newWorkload(r, p, c)
	r.meet()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	thawer := r.me == (p.victim+1)%r.size
	if thawer && p.blow == pause {
		helpers.Go(func() {
			thaw := r.frozen(p.victim)
			time.Sleep(p.shareOf(longestPause))
			thaw()
		})
	}

	err := p.work(r, w, &helpers)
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
	p.check(r, err, delay)
	if p.exits {
		r.exit()
	}
	if p.blow == freeze && r.me != p.victim {
		if r.meet(p.victim); thawer {
			r.frozen(p.victim)()
		}
	}

	helpers.Wait()
	r.meet()
	c = r.shrinkPatiently(c)
	require.Equal(r, r.allBut(map[blow][]int{kill: {p.victim}}[p.blow]...), membersOf(c))
	w.resume(c)
}

// work takes steps until one fails, or well past a pause.
func (p round) work(r *rank, w workload, helpers *sync.WaitGroup) error {
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	note := func() { r.post(struck, strconv.FormatInt(time.Now().UnixNano(), 10)) }
	strike := map[blow]func(){kill: r.die, freeze: r.freeze, pause: r.freeze, cancel: stop, abort: w.abort}[p.blow]
	start := time.Now()
	setOff := sync.OnceFunc(func() {
		if r.me == p.victim && p.blow == mismatch {
			note()
		} else if r.me == p.victim {
			// It spans a step, however long steps take here.
			fuse := p.shareOf(2*time.Millisecond + time.Since(start)/time.Duration(max(p.at, 1)))
			helpers.Go(func() {
				time.Sleep(fuse)
				note()
				strike()
			})
		}
	})
	defer setOff() // on an overloaded machine a call can time out before the blow
	for number := 0; p.blow != pause || number < p.at+p.steps*3/2; number++ {
		if number == p.at {
			setOff()
		}
		if err := w.take(ctx, number); err != nil {
			return err
		}
	}
	return nil
}

func (p round) check(r *rank, err error, delay time.Duration) {
	if p.blow != freeze {
		r.blames(err, sentinels[p.blow], p.victim)
		return
	}
	// A receive may time out before a stall check has followed the waits, and then blames its own peer.
	failure, ok := errors.AsType[*engine.OpError](err)
	require.True(r, ok && errors.Is(err, sentinels[freeze]), err)
	if failure.Seq > 0 && r.size <= 16 && r.me != p.victim && delay > freezeTimeout {
		assert.Contains(r, failure.Ranks, p.victim, err)
	}
}
