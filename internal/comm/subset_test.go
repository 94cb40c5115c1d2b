package comm

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

var barrier = call.Spec{Verb: call.Barrier}

// withParent runs n ranks that have a communicator to take subsets of. They start and end
// together, on their world.
func withParent(t *testing.T, n int, rank func(ctx context.Context, world, parent *Comm)) {
	require.NoError(t, RunLocal(testkit.Context(t), n, config.Config{}, Options{}, func(ctx context.Context, world *Comm) error {
		parent, err := world.Dup(ctx, nil)
		if err == nil {
			err = world.runCollective(ctx, barrier)
		}
		if err != nil {
			return err
		}
		rank(ctx, world, parent)
		return world.runCollective(ctx, barrier)
	}))
}

func subset(ctx context.Context, t *testing.T, parent *Comm, key uint64, ranks ...int) *Comm {
	c, err := parent.Subset(ctx, key, ranks, nil)
	assert.NoError(t, err)
	return c
}

func assertBlames(t *testing.T, err, sentinel error, ranks ...int) {
	t.Helper()
	assert.ErrorIs(t, err, sentinel)
	if failure := new(fault.OpError); assert.ErrorAs(t, err, &failure) {
		assert.Equal(t, ranks, failure.Ranks, "%v", err)
	}
}

func TestSubsetsNeedOnlyTheirMembersInAnyOrder(t *testing.T) {
	lists := [][]int{{4, 0, 2, 3, 1}, {3, 1}, {3, 1}, {2}, {0, 1, 2}}
	withParent(t, 6, func(ctx context.Context, _, parent *Comm) {
		comms := make([]*Comm, len(lists))
		for i := range lists {
			key := (i + parent.Rank()) % len(lists)
			if slices.Contains(lists[key], parent.Rank()) {
				comms[key] = subset(ctx, t, parent, uint64(key), lists[key]...)
			}
		}
		for key, c := range comms {
			if c != nil {
				got := make([]int, c.Size())
				assert.NoError(t, c.runCollective(ctx, call.Spec{
					Verb: call.AllGather, Type: elem.TypeOf[int](), Dst: elem.Bytes(got), Src: elem.Bytes([]int{parent.Rank()}),
				}))
				assert.Equal(t, lists[key], got)
				assert.NoError(t, c.Close())
				assert.True(t, c.Closed())
			}
		}
	})
}

func TestSubsetRefusals(t *testing.T) {
	withParent(t, 2, func(ctx context.Context, _, parent *Comm) {
		_, err := parent.Subset(ctx, 0, []int{1 - parent.Rank()}, nil)
		assert.ErrorIs(t, err, fault.ErrInvalid)
		assert.NoError(t, parent.Close())
		_, err = parent.Subset(ctx, 0, []int{0, 1}, nil)
		assert.ErrorIs(t, err, fault.ErrClosed)
	})
}

func TestAMismatchOnASubsetBlamesTheMinority(t *testing.T) {
	withParent(t, 4, func(ctx context.Context, _, parent *Comm) {
		if parent.Rank() > 0 {
			spec := call.Spec{Verb: call.Barrier, Detail: map[bool]string{true: "odd", false: "usual"}[parent.Rank() == 2]}
			assertBlames(t, subset(ctx, t, parent, 0, 3, 1, 2).runCollective(ctx, spec), fault.ErrMismatch, 2)
		}
		assert.NoError(t, parent.runCollective(ctx, barrier))
	})
}

func TestATimeoutBeforeTheMembersHaveMetBlamesTheAbsentOne(t *testing.T) {
	var made, blamed sync.WaitGroup
	made.Add(3)
	blamed.Add(3)
	withParent(t, 4, func(ctx context.Context, _, parent *Comm) {
		if parent.Rank() < 3 {
			c := subset(ctx, t, parent, 0, 0, 1, 2, 3)
			made.Done()
			made.Wait()
			short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			err := c.runCollective(short, barrier)
			if !strings.Contains(err.Error(), watch.TooLate) { // on a loaded machine the deadline can pass before the call
				assertBlames(t, err, context.DeadlineExceeded, 3)
			}
			blamed.Done()
		}
		blamed.Wait()
	})
}

// Rank 1 comes only after rank 0 has given up.
func TestAMemberThatGivesUpFailsTheSubsetAlone(t *testing.T) {
	for sentinel, giveUp := range map[error]func(*Comm, context.CancelFunc){
		context.Canceled: func(c *Comm, cancel context.CancelFunc) {
			cancel()
			<-c.Alive().Done()
		},
		fault.ErrPeerLost: func(c *Comm, _ context.CancelFunc) { assert.NoError(t, c.Close()) },
	} {
		withParent(t, 3, func(ctx context.Context, world, parent *Comm) {
			own, cancel := context.WithCancel(ctx)
			defer cancel()
			var c *Comm
			if parent.Rank() != 1 {
				c = subset(own, t, parent, 0, 0, 1, 2)
			}
			if parent.Rank() == 0 {
				giveUp(c, cancel)
			}
			assert.NoError(t, world.runCollective(ctx, barrier))
			if parent.Rank() == 1 {
				c = subset(ctx, t, parent, 0, 0, 1, 2)
			}
			if parent.Rank() != 0 {
				assertBlames(t, c.runCollective(ctx, barrier), sentinel, 0)
			}
			assert.NoError(t, subset(ctx, t, parent, 1, 0, 1, 2).runCollective(ctx, barrier))
		})
	}
}

func TestASubsetFailsWithAnotherButDoesNotCloseWithIt(t *testing.T) {
	withParent(t, 3, func(ctx context.Context, world, parent *Comm) {
		c, closing := subset(ctx, t, parent, 0, 0, 1, 2), subset(ctx, t, parent, 1, parent.Rank())
		c.FailWith(parent)
		c.FailWith(closing)
		assert.NoError(t, closing.Close())
		assert.NoError(t, c.runCollective(ctx, barrier))
		assert.NoError(t, world.runCollective(ctx, barrier))
		if parent.Rank() == 1 {
			parent.Abort(nil)
		} else {
			assertBlames(t, c.runCollective(ctx, barrier), fault.ErrAborted, 1)
		}
	})
}
