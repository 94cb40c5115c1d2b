package health

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"net"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A node is a rank that writes down what it hears.
type node struct {
	*Monitor

	mu    sync.Mutex // guards all below
	heard []string
	gone  bool
	loss  *Loss
	lag   time.Duration // of its answers
}

func (n *node) Answer(from int, q *Question) Answer {
	n.mu.Lock()
	lag := n.lag
	n.mu.Unlock()
	time.Sleep(lag)
	return Answer{Report: diagnosis.Report{Doing: fmt.Sprint(from, " asks ", q.Seq)}}
}
func (n *node) Failed(_ uint64, f *fault.Fault) { n.note(f.Text) }

func (n *node) Lost(l *Loss) {
	n.loss = l
	n.note(fmt.Sprint("lost ", l.Rank))
}

func (n *node) note(text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.heard = append(n.heard, text)
}

func (n *node) news() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.heard)
}

// kill ends the node's connections without a word.
func (n *node) kill() {
	n.mu.Lock()
	n.gone = true
	n.mu.Unlock()
	n.Close()
}

// withJob runs a test on synctest's clock, with nodes that watch each other over pipes.
func withJob(t *testing.T, size int, test func(t *testing.T, nodes []*node)) {
	synctest.Test(t, func(t *testing.T) {
		nodes := make([]*node, size)
		for rank := range nodes {
			nodes[rank] = new(node)
			nodes[rank].Monitor = New(rank, size, func(_ context.Context, to int) (net.Conn, error) {
				peer := nodes[to]
				peer.mu.Lock()
				defer peer.mu.Unlock()
				if peer.gone {
					return nil, errors.New("refused")
				}
				mine, theirs := net.Pipe()
				go peer.Accept(theirs, rank)
				return mine, nil
			}, nodes[rank])
			defer nodes[rank].kill()
		}
		for _, n := range nodes {
			require.Empty(t, n.Watch(t.Context(), func(int) bool { return true }))
		}
		test(t, nodes)
	})
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func failure(text string) *fault.Fault { return fault.New(fault.Aborted, nil, "%s", text) }

func TestOverlayIsSymmetricAndSmall(t *testing.T) {
	for _, size := range []int{1, 2, 3, 9, 10, 17, 100, 1024} {
		for rank := range size {
			neighbours := overlay(rank, size)
			require.LessOrEqual(t, len(neighbours), 2*bits.Len(uint(size)))
			for _, other := range neighbours {
				require.True(t, other != rank && slices.Contains(overlay(other, size), rank))
			}
		}
	}
}

func TestLossReachesEveryRankOnceAndLeavingIsNone(t *testing.T) {
	withJob(t, 40, func(t *testing.T, nodes []*node) {
		nodes[1].Leave(t.Context())
		nodes[0].kill()
		synctest.Wait()
		for _, n := range nodes[2:] {
			assert.Equal(t, []string{"lost 0"}, n.news())
		}
		assert.True(t, nodes[2].Left(1))
		assert.False(t, nodes[2].Left(0))
		assert.Equal(t, diagnosis.Departed, nodes[2].Ask(t.Context(), 0, Question{}).Presence)
		assert.Equal(t, diagnosis.Report{Rank: 9, Doing: "2 asks 5"}, nodes[2].Ask(t.Context(), 9, Question{Seq: 5}).Report)
	})
}

// Ranks 0 and 3 of 10 are no neighbours, so only a question connects them. With
// all the others gone, no other way leads from one to the other.
func TestNewsUsesEveryConnectionOldOrNew(t *testing.T) {
	withJob(t, 10, func(t *testing.T, nodes []*node) {
		for _, n := range slices.Concat(nodes[1:3], nodes[4:]) {
			n.Leave(t.Context())
		}
		nodes[0].Announce(1, failure("before"))
		nodes[3].Ask(t.Context(), 0, Question{})
		nodes[0].Announce(2, failure("after"))
		nodes[0].Announce(2, failure("second on that communicator"))
		nodes[0].Flush(t.Context())
		nodes[0].kill()
		synctest.Wait()
		assert.Equal(t, []string{"before", "after", "lost 0"}, nodes[3].news())
	})
}

func TestBurstOfFailuresDiesDownAndIsForgotten(t *testing.T) {
	withJob(t, 4, func(t *testing.T, nodes []*node) {
		const burst = 10 * rememberedFaults
		for comm := range uint64(burst) {
			nodes[0].Announce(comm, failure("x"))
		}
		synctest.Wait()
		assert.Len(t, nodes[1].news(), burst)
		time.Sleep(2 * rememberedFor)
		nodes[0].Announce(burst, failure("x"))
		assert.Len(t, nodes[0].Monitor.heard.faults, rememberedFaults)
	})
}

func TestAllCommunicatorsThatWereOpenAtOnceStayClosed(t *testing.T) {
	withJob(t, 10, func(t *testing.T, nodes []*node) {
		const open = 2 * closuresPerMessage
		nodes[0].SetCause(failure("x"))
		for comm := range uint64(3 * open) {
			nodes[0].SetClosed(comm, open-1, nil)
		}
		nodes[3].Ask(t.Context(), 0, Question{}) // no neighbour, so it learns from a greeting
		nodes[0].Flush(t.Context())
		nodes[0].kill()
		synctest.Wait()
		const oldest = 2*open - spareClosures
		for _, n := range []*node{nodes[1], nodes[3]} {
			assert.Len(t, n.loss.Closed, open+spareClosures)
			assert.True(t, n.loss.HadClosed(oldest))
			assert.False(t, n.loss.HadClosed(oldest-1))
			assert.Equal(t, failure("x"), n.ClosingCause(0, oldest))
		}
	})
}

func TestRankIsSlowOnlyWhileItsLastAnswerTookAboutAsLong(t *testing.T) {
	withJob(t, 2, func(t *testing.T, nodes []*node) {
		isSlowAfter := func(lag, limit time.Duration) bool {
			nodes[1].mu.Lock()
			nodes[1].lag = lag
			nodes[1].mu.Unlock()
			require.Equal(t, diagnosis.Silent, nodes[0].Ask(within(t, limit), 1, Question{}).Presence)
			defer time.Sleep(lag)
			return nodes[0].IsSlow(1)
		}
		assert.False(t, isSlowAfter(time.Second, time.Second/2))
		assert.True(t, isSlowAfter(time.Second, time.Second/2))
		assert.False(t, isSlowAfter(time.Hour, 3*time.Second))
		assert.False(t, isSlowAfter(time.Hour, time.Minute))
	})
}

// withSilentPeer runs a test on rank 0 of two, whose connection the test serves.
func withSilentPeer(t *testing.T, wrap func(net.Conn) net.Conn, test func(t *testing.T, n *node, peer net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		n := new(node)
		n.Monitor = New(0, 2, func(ctx context.Context, _ int) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}, n)
		mine, theirs := net.Pipe()
		n.Accept(wrap(mine), 1)
		require.NoError(t, writeMessage(theirs, &message{}))
		test(t, n, theirs)
		n.Leave(within(t, time.Second))
		n.Close()
	})
}

func TestFrozenRankHoldsUpNobodyAndIsNotBuriedInQuestions(t *testing.T) {
	withSilentPeer(t, func(c net.Conn) net.Conn { return c }, func(t *testing.T, n *node, peer net.Conn) {
		for range 10 * maxUnanswered {
			assert.Equal(t, diagnosis.Silent, n.Ask(within(t, time.Second), 1, Question{}).Presence)
		}
		n.Announce(1, failure("x"))
		n.Flush(within(t, time.Second))
		n.Flush(t.Context())
		assert.Empty(t, n.news())

		for range 1 + maxUnanswered {
			_, err := readMessage(peer)
			require.NoError(t, err)
		}
		last, err := readMessage(peer)
		require.NoError(t, err)
		assert.Equal(t, &message{Notices: []notice{{Comm: 1, Fault: failure("x")}}}, last)
	})
}

type cutConn struct{ net.Conn }

func (c cutConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if err != nil {
		err = syscall.EHOSTUNREACH
	}
	return n, err
}

func TestCutNetworkIsOnlySilence(t *testing.T) {
	withSilentPeer(t, func(c net.Conn) net.Conn { return cutConn{c} }, func(t *testing.T, n *node, peer net.Conn) {
		require.NoError(t, peer.Close())
		synctest.Wait()
		assert.Equal(t, diagnosis.Silent, n.Ask(within(t, time.Minute), 1, Question{}).Presence)
		assert.Empty(t, n.news())
		assert.False(t, n.Left(1))
	})
}

func TestQuestionOutlivesItsConnection(t *testing.T) {
	withJob(t, 2, func(t *testing.T, nodes []*node) {
		asker := New(0, 2, nodes[0].dial, new(node))
		defer asker.Close()
		mine, theirs := net.Pipe()
		asker.Accept(cutConn{mine}, 1)
		time.AfterFunc(time.Second, func() { _ = theirs.Close() })
		assert.Equal(t, "0 asks 7", asker.Ask(t.Context(), 1, Question{Seq: 7}).Doing)
	})
}

func TestLongMessageIsRefusedUnread(t *testing.T) {
	_, err := readMessage(bytes.NewReader(binary.LittleEndian.AppendUint32(nil, maxMessage+1)))
	assert.EqualError(t, err, "a control message of 4194305 bytes arrived, and the limit is 4194304")
}

// No bytes on a control connection crash a Monitor, or keep it from leaving.
func FuzzControlMessages(f *testing.F) {
	for _, m := range []*message{
		{Leaving: true},
		{Status: &status{Version: 1, Cause: failure("x"), Closed: []closure{{Comm: 1}}}},
		{Notices: []notice{{Lost: &Loss{Rank: 1}}, {Comm: 1, Fault: failure("x")}}},
		{ID: 1, Question: &Question{Seq: 2, Disputed: []int{0, 1}, Proposal: &Proposal{Survivors: []Survivor{{1, 2}}}}},
		{ID: 1, Answer: &Answer{Report: diagnosis.Report{Call: &diagnosis.Call{Site: "a.go:1"}, Suspects: []diagnosis.Suspect{{Rank: 1}}}}},
	} {
		var wire bytes.Buffer
		require.NoError(f, writeMessage(&wire, m))
		f.Add(wire.Bytes()[4:], wire.Bytes())
	}
	f.Fuzz(func(t *testing.T, body, rest []byte) {
		withSilentPeer(t, func(c net.Conn) net.Conn { return c }, func(t *testing.T, n *node, peer net.Conn) {
			asked := make(chan diagnosis.Report)
			go func() { asked <- n.Ask(within(t, time.Second), 1, Question{}).Report }()
			synctest.Wait()
			_, _ = peer.Write(slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body, rest))
			reports := []diagnosis.Report{{Call: &diagnosis.Call{}}, <-asked}
			diagnosis.Mismatch(1, reports)
			diagnosis.Accuse(diagnosis.Suspects(1, reports))
			synctest.Wait()
			for _, heard := range n.latest {
				require.True(t, heard.Fault != nil || heard.Lost.Rank == 0 || heard.Lost.Rank == 1)
			}
		})
	})
}
