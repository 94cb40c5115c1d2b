package progress

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func pairOfJobs(t testing.TB) []*bootstrap.Job {
	jobs, err := bootstrap.Local(2, bootstrap.Options{})
	require.NoError(t, err)
	return jobs
}

func openWorld(job *bootstrap.Job, tcpOnly bool) *Group {
	_, g := New(job, Options{Logger: zap.NewNop()})
	g.Open(Membership{Rank: job.Rank, Members: []int{0, 1}, TCPOnly: tcpOnly})
	g.Connect([]uint32{FirstContext, FirstContext}, nil)
	return g
}

func bytesCall(verb call.Verb, peer int, buf []byte) *call.Spec {
	s := &call.Spec{Verb: verb, Type: elem.Uint8, Op: elem.Sum, Root: peer}
	if verb != call.Send {
		s.Dst = buf
	}
	if verb == call.Send || verb == call.AllReduce {
		s.Src = buf
	}
	return s
}

func run(ctx context.Context, g *Group, s *call.Spec) error { return g.Run(ctx, s, nil) }

// The numbers of calls and of messages cross the boundary, and a mismatch is found beyond it.
func TestCountersWrap(t *testing.T) {
	for _, boundary := range []uint64{math.MaxInt32 + 1, math.MaxUint32 + 1} {
		for _, tcpOnly := range []bool{false, true} {
			ctx := testkit.Context(t)
			var groups []*Group
			for _, job := range pairOfJobs(t) {
				g := openWorld(job, tcpOnly)
				defer g.Close()
				g.e.mu.Lock()
				p := g.peerAt(1 - g.Rank)
				g.started, g.ended, p.readySent, p.readySeen = boundary-20, boundary-20, uint32(boundary-3), uint32(boundary-3)
				g.e.mu.Unlock()
				groups = append(groups, g)
			}
			var ranks, done sync.WaitGroup
			done.Add(len(groups))
			for _, g := range groups {
				ranks.Go(func() {
					for i := range 40 {
						n := []int{8, 60_000, 60_000, 300_000}[i%4]
						buf := make([]byte, n)
						for _, c := range []*call.Spec{bytesCall(call.Broadcast, 0, buf), bytesCall([]call.Verb{call.Send, call.Recv}[g.Rank], 1-g.Rank, buf)} {
							buf[n-1] = byte(i * (1 - g.Rank))
							assert.NoError(t, run(ctx, g, c))
							assert.Equal(t, byte(i), buf[n-1])
						}
					}
					done.Done()
					done.Wait()
					err := run(ctx, g, bytesCall(call.AllReduce, 0, make([]byte, 8+g.Rank)))
					assert.ErrorContains(t, err, fmt.Sprintf("#%d: rank 0 passed 8 uint8", boundary+21))
				})
			}
			ranks.Wait()
		}
	}
}

// A script is a link on which given frames arrive, and anything can be sent.
type script struct{ frames []transport.Header }

var zeros [transport.MaxPayload]byte

func (s *script) Peek() *transport.Header {
	if len(s.frames) == 0 {
		return nil
	}
	return &s.frames[0]
}

func (s *script) ReadInto(dst []byte) bool {
	if len(dst) != int(s.frames[0].Len) {
		panic("dst does not have the length of the payload")
	}
	clear(dst)
	return true
}

func (s *script) Payload() ([]byte, bool)  { return zeros[:s.frames[0].Len], true }
func (s *script) Next()                    { s.frames = s.frames[1:] }
func (*script) Send(*transport.Frame) bool { return true }
func (*script) Flush() bool                { return true }
func (*script) Arm()                       {}
func (*script) Err() error                 { return nil }
func (*script) Shutdown() bool             { return true }
func (*script) Close()                     {}

// No frames from a peer make a rank crash, stop reading, write outside its
// buffers, hold more than its credit allows, or keep a call from ending.
func FuzzProtocol(f *testing.F) {
	const length, guard = 300_000, 0xff
	sig, bytes := uint32((&call.Signature{Verb: call.AllReduce, Type: elem.Uint8, Op: elem.Sum, Count: 8}).Hash()), uint8(elem.Uint8)
	for _, frames := range [][]transport.Header{
		{{Kind: link.Step, Len: 8, Seq: 1, Sig: sig, Total: 8}, {Kind: link.Step, Seq: 1}},
		{{Kind: link.Eager, Type: bytes, Len: 5, Total: 5}, {Kind: link.Eager, Type: bytes, Seq: 9}, {Kind: link.Data + 1, Ack: 1}},
		{{Kind: link.ReadyToSend, Type: bytes, Total: 7}, {Kind: link.ClearToSend}, {Kind: link.Data, Len: 4}, {Kind: link.Data, Len: 6}},
		slices.Repeat([]transport.Header{{Kind: link.Eager, Seq: 9, Len: transport.MaxPayload}}, 6),
		{{Kind: link.Step, Seq: 7}},
		{{Kind: link.Data + 2, Type: bytes, Total: 1}},
	} {
		wire, err := binary.Append(nil, binary.LittleEndian, frames)
		require.NoError(f, err)
		f.Add(wire, uint8(len(frames)))
	}
	f.Fuzz(func(t *testing.T, wire []byte, early uint8) {
		frames := make([]transport.Header, len(wire)/transport.HeaderSize)
		_, _ = binary.Decode(wire, binary.LittleEndian, frames)
		jobs := pairOfJobs(t)
		require.NoError(t, jobs[1].Close())
		g, peer := openWorld(jobs[0], true), new(script)
		e := g.e
		e.mu.Lock()
		s := g.peerAt(1)
		e.links.Install(s.Link, peer)
		e.mu.Unlock()
		feed := func(frames []transport.Header) {
			for _, h := range frames {
				h.Len, h.Context = h.Len%(transport.MaxPayload+1), h.Context%2+FirstContext
				e.mu.Lock()
				peer.frames = append(peer.frames, h)
				for e.fullSweep() {
				}
				read, held := len(peer.frames) == 0 || s.Link.Err() != nil, 0
				for _, u := range s.early.All() {
					held += len(u.payload)
				}
				e.mu.Unlock()
				assert.True(t, read)
				assert.LessOrEqual(t, held, link.WindowSize)
			}
		}

		split := int(early) % (len(frames) + 1)
		feed(frames[split:])
		memory := slices.Repeat([]byte{guard}, length+3*16)
		var waits []func() error
		for _, c := range []*call.Spec{
			bytesCall(call.AllReduce, 0, memory[:8]), bytesCall(call.Probe, call.AnySource, nil), bytesCall(call.Recv, call.AnySource, memory[16:24]),
			bytesCall(call.Recv, 1, memory[32:][:length]), bytesCall(call.Send, 1, make([]byte, length)),
		} {
			waits = append(waits, g.Start(t.Context(), c, nil).Wait)
		}
		feed(frames[:split])
		g.Close()
		for _, wait := range waits {
			_ = wait()
		}
		assert.Equal(t, []byte{guard}, slices.Compact(slices.Concat(memory[8:16], memory[24:32], memory[32+length:])))
	})
}
