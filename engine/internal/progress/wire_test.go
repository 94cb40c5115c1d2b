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

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap"
	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/transport"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func pairOfJobs(t testing.TB) []*bootstrap.Job {
	jobs, err := bootstrap.Local(2, bootstrap.Options{})
	require.NoError(t, err)
	return jobs
}

func openWorld(job *bootstrap.Job, tcpOnly bool) *Group {
	_, g := New(job, Options{Logger: zap.NewNop(), Explain: func(_ string, f *fault.Fault) error {
		return fmt.Errorf("#%d: %s", f.Seq, f.Text)
	}})
	g.Open(Membership{Rank: job.Rank, Members: []int{0, 1}, Contexts: []uint32{FirstContext, FirstContext}, TCPOnly: tcpOnly})
	return g
}

func bytesCall(verb call.Verb, peer int, buf []byte) *Call {
	return &Call{
		Signature: diagnosis.Signature{Verb: verb, Type: elem.Uint8, Op: elem.Sum, Root: peer, Count: len(buf)},
		Own:       len(buf), Dst: buf, Src: buf,
	}
}

func run(ctx context.Context, g *Group, c *Call) error {
	return g.Run(ctx, &call.Spec{Name: "not to be repeated"}, c, new(call.Status))
}

// Call numbers, credit and offers all cross the boundary, and a mismatch is found beyond it.
func TestCountersWrap(t *testing.T) {
	for _, boundary := range []uint64{math.MaxInt32 + 1, math.MaxUint32 + 1} {
		for _, tcpOnly := range []bool{false, true} {
			ctx := testkit.Context(t)
			var groups []*Group
			for _, job := range pairOfJobs(t) {
				g := openWorld(job, tcpOnly)
				defer g.Close()
				g.e.mu.Lock()
				s, credit, offers := g.streamTo(1-g.Rank), uint32(boundary-window), uint32(boundary-3)
				s.steps = lane{sent: credit, acked: credit, consumed: credit, told: credit}
				g.started, s.messages, s.offersSent, s.offersSeen = boundary-20, s.steps, offers, offers
				g.e.mu.Unlock()
				groups = append(groups, g)
			}
			var ranks, done sync.WaitGroup
			done.Add(len(groups))
			for _, g := range groups {
				ranks.Go(func() {
					for i := range 40 {
						n := []int{8, 60_000, 60_000, 300_000}[i%4]
						for _, c := range []*Call{
							bytesCall(call.Broadcast, 0, make([]byte, n)), bytesCall([]call.Verb{call.Send, call.Recv}[g.Rank], 1-g.Rank, make([]byte, n)),
						} {
							c.Dst[n-1] = byte(i * (1 - g.Rank))
							assert.NoError(t, run(ctx, g, c))
							assert.Equal(t, byte(i), c.Dst[n-1])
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
	sig, bytes := uint32(bytesCall(call.AllReduce, 0, make([]byte, 8)).Hash()), uint8(elem.Uint8)
	for _, frames := range [][]transport.Header{
		{{Kind: stepFrame, Len: 8, Seq: 1, Sig: sig, Total: 8}, {Kind: stepFrame, Seq: 1}},
		{{Kind: eagerFrame, Type: bytes, Len: 5, Total: 5}, {Kind: eagerFrame, Type: bytes, Seq: 9}, {Kind: creditFrame, Ack: 1}},
		{{Kind: offerFrame, Type: bytes, Total: 7}, {Kind: acceptFrame}, {Kind: dataFrame, Len: 4}, {Kind: dataFrame, Len: 6}},
		slices.Repeat([]transport.Header{{Kind: eagerFrame, Seq: 9, Len: transport.MaxPayload}}, 6),
		{{Kind: stepFrame, Seq: 7}},
		{{Kind: ownFrame, Type: bytes, Total: 1}},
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
		s := g.streamTo(1)
		e.install(s.link, peer)
		e.mu.Unlock()
		feed := func(frames []transport.Header) {
			for _, h := range frames {
				h.Len, h.Context = h.Len%(transport.MaxPayload+1), h.Context%2+FirstContext
				e.mu.Lock()
				peer.frames = append(peer.frames, h)
				for e.lastLook() {
				}
				read, held := len(peer.frames) == 0 || s.link.state == dead, max(s.steps.held, s.messages.held)
				e.mu.Unlock()
				assert.True(t, read)
				assert.LessOrEqual(t, held, uint32(window))
			}
		}

		split := int(early) % (len(frames) + 1)
		feed(frames[split:])
		memory := slices.Repeat([]byte{guard}, length+3*16)
		var waits []func() error
		for _, c := range []*Call{
			bytesCall(call.AllReduce, 0, memory[:8]), bytesCall(call.Probe, AnySource, nil), bytesCall(call.Recv, AnySource, memory[16:24]),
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
