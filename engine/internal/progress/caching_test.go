package progress

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine/internal/schedule"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

func TestOnlyLongBuffersAreTakenToBeInMemory(t *testing.T) {
	const long, short = beyondCache, beyondCache / 4
	type verdict struct{ coldSrc, coldDst, bypasses bool }
	memory := make([]byte, long)
	for _, tc := range []struct {
		name            string
		verb            call.Verb
		algorithm       string
		root            int
		count, src, dst int
		want            verdict
	}{
		{"a short allreduce", call.AllReduce, "", 0, short, short, short, verdict{}},
		{"an allreduce, which sends fresh sums from dst", call.AllReduce, "", 0, long, long, long, verdict{coldSrc: true, bypasses: true}},
		{"a ring, which passes its output on", call.AllReduce, "ring", 0, long, long, long, verdict{}},
		{"a broadcast's root", call.Broadcast, "", 1, long, 0, long, verdict{coldDst: true}},
		{"a broadcast's leaf", call.Broadcast, "", 0, long, 0, long, verdict{bypasses: true}},
		{"a link in a broadcast's chain", call.Broadcast, "chain", 2, long, 0, long, verdict{}},
		{"an allgather of short blocks", call.AllGather, "", 0, short, short, long, verdict{bypasses: true}},
	} {
		var (
			plan schedule.Plan
			o    op
		)
		plan.Build(schedule.NewTopology(1, []int{0, 0, 0, 0}),
			&schedule.Request{Verb: tc.verb, Root: tc.root, Count: tc.count, ElemSize: 1, PartialSize: 1, Algorithm: tc.algorithm})
		o.Verb, o.Type, o.Src, o.Dst = tc.verb, elem.Uint8, memory[:tc.src], memory[:tc.dst]
		got := verdict{o.sendsCold(&plan, schedule.Src, o.Src), o.sendsCold(&plan, schedule.Dst, o.Dst), o.bypassesCache(&plan)}
		assert.Equal(t, tc.want, got, tc.name)
	}
}
