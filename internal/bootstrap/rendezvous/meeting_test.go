package rendezvous

import (
	"context"
	"net"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func survivor(p Point, rank, size int) Meeting {
	m := meeting(p, rank, size)
	m.Self.Healing, m.Self.Past = true, Generation{Began: 1, Number: 4}
	return m
}

// register returns the connection of a rank that the coordinator has welcomed.
func register(t *testing.T, m Meeting) net.Conn {
	conn, failed := search(testkit.Context(t), m)
	require.Nil(t, failed)
	t.Cleanup(func() { conn.Close() })
	_, err := conn.Write(encode(request{Register: &m.Self}))
	require.NoError(t, err)
	_, err = receive[reply](conn, maxReply)
	require.NoError(t, err)
	return conn
}

// nextReply skips further welcomes.
func nextReply(t *testing.T, conn net.Conn) reply {
	for {
		r, err := receive[reply](conn, maxReply)
		require.NoError(t, err)
		if r.Welcome == nil {
			return r
		}
	}
}

func TestSurvivorKeepsItsRankFromADuplicate(t *testing.T) {
	for _, duplicateFirst := range []bool{false, true} {
		ctx, point := testkit.Context(t), Named{Name: uuid.NewString()}
		first := attend(ctx, survivor(point, 0, 4))
		third := register(t, survivor(point, 3, 4))
		var duplicate, kept net.Conn
		if duplicateFirst {
			duplicate, kept = register(t, meeting(point, 1, 4)), register(t, survivor(point, 1, 4))
		} else {
			kept, duplicate = register(t, survivor(point, 1, 4)), register(t, meeting(point, 1, 4))
		}
		restarted := attend(ctx, meeting(point, 2, 4))
		for _, conn := range []net.Conn{kept, third} {
			assert.Equal(t, Generation{Began: 1, Number: 5}, nextReply(t, conn).Plan.Generation)
			_, err := conn.Write(encode(request{Contact: &Contact{}}))
			require.NoError(t, err)
		}
		assert.Contains(t, nextReply(t, duplicate).Failure.Text, "two processes claim rank 1")
		assert.NotNil(t, nextReply(t, kept).Table)
		assert.Nil(t, <-first)
		assert.Nil(t, <-restarted)
	}
}

func TestSurvivorOfAnEarlierGenerationIsTurnedAway(t *testing.T) {
	for late := range 2 {
		ctx, cancel := context.WithCancel(testkit.Context(t))
		point := Named{Name: uuid.NewString()}
		meetings := []Meeting{survivor(point, 0, 3), survivor(point, 1, 3)}
		meetings[late].Self.Past.Number--
		outcomes := []<-chan *Error{attend(ctx, meetings[0]), attend(ctx, meetings[1])}
		if late == 0 { // whose meeting ends, so that the others can have theirs
			assert.True(t, (<-outcomes[1]).Again)
		}
		refusal := <-outcomes[late]
		assert.Equal(t, []any{fault.Invalid, []int{late}}, []any{refusal.Kind, refusal.Ranks})
		assert.ErrorContains(t, refusal, "is of generation 3, and the job has gone on to generation 4")
		cancel()
		if late == 1 {
			assert.Equal(t, fault.Aborted, (<-outcomes[0]).Kind)
		}
	}
}

func TestRestartedCoordinatorMeetsAgainAfterALoss(t *testing.T) {
	ctx, point := testkit.Context(t), Named{Name: uuid.NewString()}
	restarted := attend(ctx, meeting(point, 0, 3))
	register(t, survivor(point, 1, 3)).Close()
	err := <-restarted
	require.NotNil(t, err)
	assert.Equal(t, []any{fault.PeerLost, []int{1}, true}, []any{err.Kind, err.Ranks, err.Again})
}

func TestRestartedCoordinatorOutlastsALateOne(t *testing.T) {
	ctx, point := testkit.Context(t), Named{Name: uuid.NewString()}
	late, registered := survivor(point, 0, 2), make(chan struct{}, 3)
	late.Self.Past.Number--
	core, _ := observer.New(zap.DebugLevel)
	late.Logger = zap.New(core, zap.Hooks(func(e zapcore.Entry) error {
		if e.Message == "registered" {
			registered <- struct{}{}
		}
		return nil
	}))
	turnedAway := attend(ctx, late)
	<-registered
	restarted := attend(ctx, meeting(point, 0, 2))
	select {
	case <-registered:
	case err := <-restarted:
		t.Fatal(err)
	}
	register(t, survivor(point, 1, 2))
	assert.Equal(t, fault.Invalid, (<-turnedAway).Kind)
	assert.True(t, (<-restarted).Again)
}

func TestCoordinatorHearsOfAFailureThatPrecedesItsRegistration(t *testing.T) {
	ctx, point := testkit.Context(t), Named{Name: uuid.NewString()}
	host, other := survivor(point, 0, 3), survivor(point, 1, 3)
	own, wait, err := coordinate(ctx, host)
	require.NoError(t, err)
	defer wait()
	conn, failed := search(ctx, other)
	require.Nil(t, failed)
	_, err = conn.Write(encode(request{Register: &other.Self}))
	require.NoError(t, err)
	conn.Close()
	_, failed = host.exchange(ctx, own)
	require.NotNil(t, failed)
	assert.Equal(t, []any{[]int{1}, true}, []any{failed.Ranks, failed.Again})
}

func TestRestartedRankThatIsCancelledIsOneMoreLoss(t *testing.T) {
	ctx, point := testkit.Context(t), Named{Name: uuid.NewString()}
	first := attend(ctx, survivor(point, 0, 4))
	register(t, survivor(point, 1, 4))
	_, err := register(t, meeting(point, 2, 4)).Write(encode(request{Quit: failf(fault.Aborted, nil, "%v", context.Canceled)}))
	require.NoError(t, err)
	assert.True(t, (<-first).Again)
}

func TestOnlyAFinalExitEndsHealing(t *testing.T) {
	exits := make(chan jobenv.Exit, 2)
	exits <- jobenv.Exit{Rank: 2, How: "was killed by SIGKILL"}
	exits <- jobenv.Exit{Rank: 0, How: "exited with status 0", Final: true}
	m := survivor(Named{Name: uuid.NewString()}, 1, 3)
	m.Exits = exits
	err := <-attend(testkit.Context(t), m)
	require.NotNil(t, err)
	assert.Equal(t, []any{fault.TimedOut, []int{0}, false}, []any{err.Kind, err.Ranks, err.Again})
}

func TestTooManyNewcomersFailAll(t *testing.T) {
	t.Parallel()
	ctx, point := testkit.Context(t), Named{Name: uuid.NewString()}
	m := meeting(point, 0, 3) // whose rank 1 stays away, and so keeps the meeting open
	m.Newcomers = 1
	first := attend(ctx, m)
	newcomers := []net.Conn{register(t, meeting(point, Unranked, 0)), register(t, meeting(point, Unranked, 0))}
	for _, conn := range newcomers {
		assert.Equal(t, "too many newcomers have come: Grow admits 1", nextReply(t, conn).Failure.Text)
	}
	assert.Equal(t, fault.Invalid, (<-first).Kind)
}
