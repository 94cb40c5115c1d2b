//go:build linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// A growth is a round in which a process dies while the job grows, or just after. The
// job's first ranks are the members, and the rest are newcomers.
type growth struct {
	members, victim int
	fuse            time.Duration
}

// surplusWait is how long Grow waits for a newcomer too many, before it makes the new world.
const surplusWait = 150 * time.Millisecond

func growing(name string, memberDies bool) scenario {
	return scenario{"grow " + name, func(j *job, random *rand.Rand) func(*rank) {
		g := growth{members: 2 + random.IntN(j.size-2), fuse: randomFuse(random)}
		g.fuse += time.Duration(random.IntN(2)) * surplusWait
		g.victim = g.members + random.IntN(j.size-g.members)
		if memberDies {
			g.victim = random.IntN(g.members)
		}
		j.unjoined, j.long = true, !memberDies
		j.env = func(int) []string { return []string{jobenv.Size + "=" + strconv.Itoa(g.members)} }
		return g.play
	}}
}

func (g growth) play(r *rank) {
	var old *engine.Comm // nil for a newcomer
	if r.me < g.members {
		old = r.keep(engine.Init(r.ctx, r.config))
	}
	r.config.Addr = "file:" + filepath.Join(r.board, "growth")
	r.meet()
	if r.me == g.victim {
		time.AfterFunc(g.fuse, r.die)
	}
	grown, err := g.attempt(r, old)
	if err == nil {
		r.checkPlace(old, grown, g.members, r.size)
		r.post(rankTaken(grown.Rank()), strconv.Itoa(r.me))
		err = r.addUntilFailure(r.keep(grown, nil))
	}
	if r.me == g.victim {
		<-r.ctx.Done()
	}
	r.await(deathOf(g.victim))
	r.meet()
	g.checkBlame(r, err, grown != nil)

	members := slices.DeleteFunc(r.allBut(g.victim), func(rank int) bool { return rank >= g.members })
	if old != nil && g.victim < g.members {
		r.blames(old.Barrier(r.ctx), engine.ErrPeerLost, g.victim)
		old = r.keep(old.Shrink(r.ctx))
	}
	if old != nil {
		r.works(old, members...)
	}
	r.growAgain(old, len(members))
}

func rankTaken(rank int) string    { return fmt.Sprint("rank ", rank, " is taken") }
func failedGrow(member int) string { return fmt.Sprint("Grow has failed on ", member) }

// attempt calls Grow or Join. A newcomer cannot know that it has missed the meeting, so it is called off then.
func (g growth) attempt(r *rank, old *engine.Comm) (*engine.Comm, error) {
	if old != nil {
		timeout := r.meetingTimeout()
		if g.victim < g.members { // whose death must end the meeting
			timeout = testkit.Deadline
		}
		ctx, cancel := context.WithTimeout(r.ctx, timeout)
		defer cancel()
		grown, err := old.Grow(ctx, r.config.Addr, r.size-g.members)
		if err != nil {
			r.post(failedGrow(r.me), "")
		}
		return grown, err
	}
	ctx, callOff := context.WithCancel(r.ctx)
	var waiter sync.WaitGroup
	defer waiter.Wait()
	defer callOff()
	waiter.Go(func() {
		defer callOff()
		for member := range g.members {
			r.until("Join to end", func() bool { return ctx.Err() != nil || r.posted(failedGrow(member)) || r.posted(deathOf(member)) })
		}
	})
	return engine.Join(ctx, r.config)
}

// checkPlace checks that members keep their ranks, and that newcomers follow.
func (r *rank) checkPlace(old, grown *engine.Comm, members, size int) {
	require.Equal(r, size, grown.Size())
	if old != nil {
		require.Equal(r, old.Rank(), grown.Rank())
	} else {
		require.GreaterOrEqual(r, grown.Rank(), members)
	}
}

// checkBlame takes the error of Grow or Join, or if they have succeeded, that of the grown world.
func (g growth) checkBlame(r *rank, err error, hasGrown bool) {
	failure, ok := errors.AsType[*engine.OpError](err)
	require.True(r, ok, err)
	switch {
	case r.me >= g.members && errors.Is(err, context.Canceled): // it was called off
	case g.victim < g.members:
		r.blames(err, engine.ErrPeerLost, g.victim)
	default: // a newcomer that dies early has no rank, and is just missing
		require.True(r, errors.Is(err, engine.ErrPeerLost) || !hasGrown && errors.Is(err, context.DeadlineExceeded), err)
		require.True(r, len(failure.Ranks) == 1 || !hasGrown && len(failure.Ranks) == 0, err)
		for _, rank := range failure.Ranks {
			require.GreaterOrEqual(r, rank, g.members, err)
			require.True(r, !r.posted(rankTaken(rank)) || r.await(rankTaken(rank)) == strconv.Itoa(g.victim), err)
		}
	}
}

// growAgain admits the newcomers that are left, at the same address.
func (r *rank) growAgain(old *engine.Comm, members int) {
	size := r.size - 1
	if size == members {
		return
	}
	var grown *engine.Comm
	if old != nil {
		grown = r.keep(old.Grow(r.ctx, r.config.Addr, size-members))
	} else {
		grown = r.keep(engine.Join(r.ctx, r.config))
	}
	r.checkPlace(old, grown, members, size)
	require.NoError(r, r.addRamps(grown, 3))
}
