//go:build linux

package faulttest

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// crossed returns the communicators of trainers of two: this rank's trainer, and
// the ranks that have its place in theirs.
func (r *rank) crossed(opts ...engine.CommOption) (trainer, inter *engine.Comm) {
	trainer = r.keep(r.world.Split(r.ctx, r.me/2, 0, append(opts, engine.WithName("trainer"))...))
	inter = r.keep(r.world.Split(r.ctx, r.me%2, 0, engine.WithName("inter")))
	r.meet()
	return trainer, inter
}

// Rank 1 is killed, rank 3 finds out and goes, and rank 2 shares no call with rank 1.
func TestFirstCauseIsBlamedOnAnyCommunicator(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		leave    func(r *rank, trainer *engine.Comm, err error)
		sentinel error
	}{
		"closes all": {func(r *rank, _ *engine.Comm, _ error) { r.closeAll() }, engine.ErrPeerLost},
		"exits":      {func(r *rank, _ *engine.Comm, _ error) { r.exit() }, engine.ErrPeerLost},
		"aborts":     {func(_ *rank, trainer *engine.Comm, err error) { trainer.Abort(err) }, engine.ErrAborted},
		"closes one and goes on": {func(r *rank, trainer *engine.Comm, _ error) {
			assert.NoError(r, trainer.Close())
			assert.NoError(r, engine.Send(r.ctx, r.comms[1], []int{0}, 0, 0))
			r.await("blamed")
		}, engine.ErrPeerLost},
	} {
		t.Run(name, func(t *testing.T) {
			job{size: 4}.onBoth(t, func(r *rank) {
				r.keep(r.world.Split(r.ctx, r.me, 0))
				trainer, inter := r.crossed()
				switch r.me {
				case 1:
					r.die()
				case 3:
					err := inter.Barrier(r.ctx)
					r.blames(err, engine.ErrPeerLost, 1)
					tc.leave(r, trainer, err)
				case 2:
					err := trainer.Barrier(r.ctx)
					r.blames(err, tc.sentinel, 1)
					assert.Regexp(r, `^barrier #1 on "trainer": rank 3 .*: barrier #1 on "inter": rank 1 \(.*\) was lost$`, err.Error())
					r.post("blamed", "")
				}
			})
		})
	}
}

// Each rank of a pipeline closes on its error. Most are no neighbours of the first.
func TestFirstCausePassesDownAPipeline(t *testing.T) {
	job{size: 12}.onBoth(t, func(r *rank) {
		odd := r.keep(r.world.Split(r.ctx, (r.me+1)/2, 0))
		even := r.keep(r.world.Split(r.ctx, r.me/2, 0))
		if r.meet(); r.me == 0 {
			even.Abort(nil)
			return
		}
		_, err := engine.Recv(r.ctx, []*engine.Comm{odd, even}[r.me%2], []int{0}, pick(r, 5, engine.AnySource, 0), 0)
		r.blames(err, engine.ErrAborted, 0)
		if r.me > 1 {
			assert.ErrorIs(r, err, engine.ErrPeerLost)
		}
	})
}

// A Dup that is cut short may yet succeed on some ranks, whose new communicator then lacks the others.
func TestBrokenSplitFailsWhatItHasMade(t *testing.T) {
	job{size: 5}.onBoth(t, func(r *rank) {
		for round := range slices.Max(testkit.Cases([]int{10}, 100)) {
			c := r.dup("c")
			if r.me == 2 {
				time.AfterFunc(time.Duration(round%10)*100*time.Microsecond, func() { c.Abort(nil) })
			}
			var err error
			for err == nil {
				var child *engine.Comm
				child, err = c.Dup(r.ctx)
				if err == nil {
					err = r.keep(child, nil).Barrier(r.ctx)
				}
			}
			r.blames(err, engine.ErrAborted, 2)
			assert.NotErrorIs(r, err, engine.ErrPeerLost)
		}
		r.meet()
	})
}

// A refusal leaves the communicator sound, so no news of it goes ahead of an exit.
func TestRanksMayExitOnARefusal(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func(r *rank){
		"agree": func(r *rank) {
			r.blames(r.world.Agree(r.ctx, "op", engine.Proposal{Args: []string{pick(r, 2, "odd", "usual")}}), engine.ErrMismatch, 2)
		},
		"load": func(r *rank) {
			require.ErrorIs(r, checkpoint.Load(r.ctx, r.world, r.board, checkpoint.State{"step": new(int)}), fs.ErrNotExist)
		},
	} {
		t.Run(name, func(t *testing.T) {
			job{size: 4}.onBoth(t, func(r *rank) {
				refuse(r)
				r.exit()
			})
		})
	}
}

func TestRankThatWentOnIsBlamedForItsOwnDeparture(t *testing.T) {
	t.Parallel()
	for _, exits := range []bool{false, true} {
		t.Run(fmt.Sprint("exits ", exits), func(t *testing.T) {
			job{size: 3}.onBoth(t, func(r *rank) {
				failed := r.dup("failed")
				if r.me == 0 {
					failed.Abort(nil)
				}
				r.blames(failed.Barrier(r.ctx), engine.ErrAborted, 0)
				r.works(r.world, 0, 1, 2)
				if r.me != 1 {
					err := r.world.Barrier(r.ctx)
					r.blames(err, engine.ErrPeerLost, 1)
					assert.NotErrorIs(r, err, engine.ErrAborted)
					return
				}
				ctx, cancel := context.WithTimeout(r.ctx, aWhile) // a poll that finds nothing is no failure
				defer cancel()
				_, err := r.world.Probe(ctx, 2, 0)
				require.ErrorIs(r, err, context.DeadlineExceeded)
				if exits {
					r.exit()
				}
			})
		})
	}
}

// With one processor, nothing runs on rank 1 between its call and its exit.
func TestRankThatExitsJustAfterGoingOnIsBlamed(t *testing.T) {
	job{size: 3, env: func(int) []string { return []string{"GOMAXPROCS=1"} }}.onBoth(t, func(r *rank) {
		failed, alone := r.dup("failed"), r.keep(r.world.Split(r.ctx, r.me, 0))
		if r.meet(); r.me == 0 {
			failed.Abort(nil)
		}
		r.blames(failed.Barrier(r.ctx), engine.ErrAborted, 0)
		if r.me == 1 {
			require.NoError(r, alone.Barrier(r.ctx))
			r.exit()
		}
		r.blames(r.world.Barrier(r.ctx), engine.ErrPeerLost, 1)
	})
}

func TestTimeoutFollowsWaitsAcrossCommunicators(t *testing.T) {
	job{size: 4, config: warnsSoon, long: true}.onBoth(t, func(r *rank) {
		for _, tc := range []struct {
			while func(int, func())
			want  string
		}{{r.whileFrozen, "is not responding"}, {r.whileIdle, "is alive but in no call"}} {
			trainer, inter := r.crossed(brief)
			r.works(inter, r.me%2, r.me%2+2)
			r.meet()
			wait := func() error { return inter.Barrier(r.ctx) }
			tc.while(1, func() {
				if r.me == 3 {
					wait = r.enter(wait)
				}
				if r.meet(1); r.me == 2 {
					err := trainer.Barrier(r.ctx)
					r.blames(err, context.DeadlineExceeded, 1)
					assert.Regexp(r, `rank 3 is alive but .* on "inter".*: that waits for rank 1, which `+tc.want+"$", err.Error())
				}
			})
			if r.me%2 == 1 {
				assert.NoError(r, wait())
			}
		}
	})
}

// Rank 0 waits for rank 1, that for rank 2, and that for rank 3, which is late. It has a request
// that it does not wait for, and a goroutine that listens to rank 4, which is not at fault.
func TestTimeoutFollowsMessagesToTheLateRank(t *testing.T) {
	t.Parallel()
	job{size: 5, config: warnsSoon, long: true}.run(t, func(r *rank) {
		c, large := r.dup("c"), make([]byte, 1<<20)
		ctx, cancel := context.WithCancel(r.ctx)
		wait := func() error { return nil }
		switch r.me {
		case 1:
			wait = r.enter(func() error { return errorOf(engine.Recv(ctx, r.world, large, 2, 0)) })
		case 2:
			wait = r.enter(func() error { return engine.Send(ctx, r.world, large, 3, 0) })
		case 3:
			wait = r.enter(func() error { return errorOf(engine.Recv(ctx, r.world, large, 4, 1)) })
			engine.IRecv(ctx, r.world, make([]byte, 1), 4, 0, nil) // a later call, which shows that the other only listens
		}
		if r.meet(); r.me == 0 {
			err := r.expire(func(ctx context.Context) error { return errorOf(engine.Recv(ctx, c, large, 1, 0)) })
			r.blames(err, context.DeadlineExceeded, 3)
			assert.ErrorContains(r, err, "that waits for rank 3, which is alive but in no call")
			r.blames(r.expire(func(ctx context.Context) error { return engine.Send(ctx, c, large, 1, 0) }), context.DeadlineExceeded, 3)
		}
		r.meet()
		cancel()
		_ = wait() // its own cancellation, or another rank's
	})
}

// Rank 0 closes the cycle, and is the one to time out.
func TestCycleOfSendsIsShown(t *testing.T) {
	t.Parallel()
	for size, cycle := range map[int]string{2: "0 → 1 → 0", 5: "0 → 1 → 2 → 3 → 4 → 0"} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			job{size: size, config: warnsSoon, long: true}.onBoth(t, func(r *rank) {
				want := "the sends of ranks " + cycle + " form a cycle, in which no rank receives; use SendRecv"
				send := func(ctx context.Context) error {
					return engine.Send(ctx, r.world, make([]byte, 2*mebi), (r.me+1)%size, 0)
				}
				var err error
				if r.me == 0 {
					r.meet()
					err = r.expire(send)
					require.Len(r, r.warnings(), 1)
					assert.Contains(r, r.warnings()[0], want)
				} else {
					wait := r.enter(func() error { return send(r.ctx) })
					r.meet()
					err = wait()
				}
				r.blames(err, context.DeadlineExceeded, r.allBut()...)
				assert.ErrorContains(r, err, want)
				r.meet()
			})
		})
	}
}
