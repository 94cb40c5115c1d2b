package bootstrap

import (
	"context"
	"crypto/tls"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// eachRoute runs a test on two fresh ranks, for every way that one can reach the other.
func eachRoute(t *testing.T, test func(t *testing.T, a, b *Job, route Route)) {
	for _, route := range []Route{InProcess, Unix, TCP} {
		if route != Unix || socket.HasAbstract {
			t.Run("joined/"+route.String(), func(t *testing.T) {
				jobs := join(t, ranksOf(t, 2))
				test(t, jobs[0], jobs[1], route)
			})
		}
		if route != Unix {
			t.Run("local/"+route.String(), func(t *testing.T) {
				jobs := local(t, 2)
				test(t, jobs[0], jobs[1], route)
			})
		}
	}
}

func TestDialReachesTheHandler(t *testing.T) {
	eachRoute(t, func(t *testing.T, a, b *Job, route Route) {
		greet(a)
		greet(b)
		call(t, a, a.Rank, route)
		call(t, b, a.Rank, route)
		switch conn := call(t, a, b.Rank, route); route {
		case Unix:
			assert.IsType(t, &net.UnixConn{}, conn)
		case TCP:
			assert.IsType(t, &net.TCPConn{}, conn)
		}
	})
}

func TestDialWaitsForServe(t *testing.T) {
	eachRoute(t, func(t *testing.T, a, b *Job, route Route) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := a.Dial(ctx, b.Rank, route, 0)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, ErrRefused)
		time.AfterFunc(10*time.Millisecond, func() { greet(b) })
		call(t, a, b.Rank, route)
	})
}

func TestClosedPeerRefuses(t *testing.T) {
	eachRoute(t, func(t *testing.T, a, b *Job, route Route) {
		time.AfterFunc(10*time.Millisecond, func() { b.Close() })
		for range 2 { // while waiting for Serve, then after the Close
			_, err := a.Dial(testkit.Context(t), b.Rank, route, 0)
			assert.ErrorIs(t, err, ErrRefused)
		}
	})
}

func TestAnotherRankAtThePeersPortRefuses(t *testing.T) {
	jobs, others := join(t, ranksOf(t, 3)), join(t, ranksOf(t, 3))
	greet(jobs[2])
	greet(others[1])
	for _, port := range []uint16{jobs[0].Peers[2].port, others[0].Peers[1].port} {
		jobs[0].Peers[1].port = port
		_, err := jobs[0].Dial(testkit.Context(t), 1, TCP, 0)
		assert.ErrorIs(t, err, ErrRefused)
	}
}

func TestTLSOnlyBetweenNodes(t *testing.T) {
	ranks := ranksOf(t, 3)
	for rank, host := range []string{"a", "a", "b"} {
		ranks[rank].HostID, ranks[rank].TLS = host, true
	}
	jobs := join(t, ranks)
	greet(jobs[1])
	greet(jobs[2])
	assert.IsType(t, &net.TCPConn{}, call(t, jobs[0], 1, TCP))
	assert.IsType(t, &tls.Conn{}, call(t, jobs[0], 2, TCP))
}

func TestLocalRanksListenOnlyWhenDialled(t *testing.T) {
	jobs := local(t, 2048)
	assert.Same(t, &jobs[0].Peers[0], &jobs[2047].Peers[0])
	greet(jobs[1])
	greet(jobs[2])
	call(t, jobs[0], 1, InProcess)
	call(t, jobs[0], 2, TCP)
	_, err := jobs[0].Dial(testkit.Context(t), 1, Unix, 0)
	assert.ErrorIs(t, err, ErrRefused)
	for rank, j := range jobs {
		require.Equal(t, rank == 2, len(j.listeners) > 0, "rank %d", rank)
	}
}

func TestCloseWaitsForHandlersAndSparesTheirConnections(t *testing.T) {
	eachRoute(t, func(t *testing.T, a, b *Job, route Route) {
		entered := make(chan struct{})
		var kept net.Conn
		b.Serve(func(conn net.Conn, _ int, _ Route, _ byte) {
			close(entered)
			<-b.ctx.Done()
			kept = conn
		})
		conn, err := a.Dial(testkit.Context(t), b.Rank, route, 0)
		require.NoError(t, err)
		defer conn.Close()
		<-entered
		require.NoError(t, b.Close())
		require.NotNil(t, kept)
		defer kept.Close()
		go func() { _, _ = kept.Write([]byte{1}) }()
		_, err = conn.Read(make([]byte, 1))
		assert.NoError(t, err)
	})
}
