package call_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

func TestLayoutOfEachVerb(t *testing.T) {
	type spans = []call.Span
	const rank, ranks = 1, 3
	none, whole, packed := call.Span{}, call.Span{Len: 4}, spans{{0, 4}, {4, 4}, {8, 4}}
	nothing, everyone, onlyRoot := spans{none, none, none}, spans{whole, whole, whole}, spans{none, none, whole}
	uneven, unevenSpans := call.Blocks{Counts: []int{1, 2, 0}}, spans{{0, 2}, {2, 4}, {6, 0}}
	backwards, backwardsSpans := call.Blocks{Counts: []int{1, 2, 3}, Offsets: []int{5, 3, 0}}, spans{{10, 2}, {6, 4}, {0, 6}}
	for _, c := range []struct {
		spec           call.Spec
		sent, received spans
	}{
		{call.Spec{Verb: call.Broadcast, Root: 1, DstLen: 2}, everyone, spans{none, whole, none}},
		{call.Spec{Verb: call.Broadcast, Root: 2, DstLen: 2}, nothing, onlyRoot},
		{call.Spec{Verb: call.Reduce, Root: 1, DstLen: 2, SrcLen: 2}, spans{none, whole, none}, everyone},
		{call.Spec{Verb: call.Reduce, Root: 2, SrcLen: 2}, onlyRoot, nothing},
		{call.Spec{Verb: call.AllReduce, DstLen: 2, SrcLen: 2}, everyone, everyone},
		{call.Spec{Verb: call.ReduceScatter, DstLen: 2, SrcLen: 6}, packed, everyone},
		{call.Spec{Verb: call.ReduceScatterV, DstLen: 2, SrcLen: 3, Send: uneven}, unevenSpans, everyone},
		{call.Spec{Verb: call.Gather, Root: 1, DstLen: 6, SrcLen: 2}, spans{none, whole, none}, packed},
		{call.Spec{Verb: call.GatherV, Root: 1, DstLen: 6, SrcLen: 2, Recv: backwards}, spans{none, whole, none}, backwardsSpans},
		{call.Spec{Verb: call.GatherV, Root: 2, SrcLen: 2}, onlyRoot, nothing},
		{call.Spec{Verb: call.AllGather, DstLen: 6, SrcLen: 2}, everyone, packed},
		{call.Spec{Verb: call.AllGatherV, DstLen: 3, SrcLen: 2, Recv: uneven}, everyone, unevenSpans},
		{call.Spec{Verb: call.Scatter, Root: 1, DstLen: 2, SrcLen: 6}, packed, spans{none, whole, none}},
		{call.Spec{Verb: call.ScatterV, Root: 1, DstLen: 2, SrcLen: 6, Send: backwards}, backwardsSpans, spans{none, whole, none}},
		{call.Spec{Verb: call.ScatterV, Root: 2, DstLen: 2}, nothing, onlyRoot},
		{call.Spec{Verb: call.AllToAll, DstLen: 6, SrcLen: 6}, packed, packed},
		{call.Spec{Verb: call.AllToAllV, DstLen: 6, SrcLen: 3, Send: uneven, Recv: backwards}, unevenSpans, backwardsSpans},
	} {
		c.spec.Device, c.spec.Type, c.spec.Op = true, elem.Int16, elem.Sum
		var v call.Valid
		require.NoError(t, v.Check(&c.spec, rank, ranks), c.spec.Verb)
		l, longest := v.Layout(rank, ranks), 0
		for peer := range ranks {
			assert.Equal(t, c.sent[peer], l.Sent(peer), "%v with root %d, to %d", v.Verb, v.Root, peer)
			assert.Equal(t, c.received[peer], l.Received(peer), "%v with root %d, from %d", v.Verb, v.Root, peer)
			longest = max(longest, c.sent[peer].Len)
		}
		assert.Equal(t, longest, l.LongestSent(), v.Verb)
	}
}

func TestSharesCoverASpanInWholeUnits(t *testing.T) {
	const unit = 4
	for length := range 40 {
		for n := 1; n < 8; n++ {
			s := call.Span{Offset: 3, Len: length}
			end := s.Offset
			for i := range n {
				share := s.Share(i, n, unit)
				require.Equal(t, end, share.Offset)
				require.Less(t, share.Len, length/n+2*unit)
				end += share.Len
				require.True(t, (end-s.Offset)%unit == 0 || end == s.Offset+length)
			}
			require.Equal(t, s.Offset+length, end)
		}
	}
}

func TestWindowStaysWithinItsSpan(t *testing.T) {
	s := call.Span{Offset: 2, Len: 3}
	assert.Equal(t, "de", string(s.Window(1, 9).Of([]byte("abcde"))))
	assert.Empty(t, s.Window(7, 9).Of([]byte("abcde")))
}
