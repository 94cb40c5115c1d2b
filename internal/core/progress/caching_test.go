package progress

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/elem"
)

func TestOnlyLongBuffersAreTakenToBeInMemory(t *testing.T) {
	const long, short = beyondCache, beyondCache / 4
	type outcome struct{ coldSrc, coldDst, bypasses bool }
	memory := make([]byte, long)
	for _, tc := range []struct {
		name            string
		verb            call.Verb
		algorithm       string
		root            int
		count, src, dst int
		want            outcome
	}{
		{"a short allreduce", call.AllReduce, "", 0, short, short, short, outcome{}},
		{"an allreduce, which sends fresh sums from dst", call.AllReduce, "", 0, long, long, long, outcome{coldSrc: true, bypasses: true}},
		{"a ring, which passes its output on", call.AllReduce, "ring", 0, long, long, long, outcome{}},
		{"a broadcast's root", call.Broadcast, "", 1, long, 0, long, outcome{coldDst: true}},
		{"a broadcast's leaf", call.Broadcast, "", 0, long, 0, long, outcome{bypasses: true}},
		{"a link in a broadcast's chain", call.Broadcast, "chain", 2, long, 0, long, outcome{}},
		{"an allgather of short blocks", call.AllGather, "", 0, short, short, long, outcome{bypasses: true}},
	} {
		var (
			plan schedule.Plan
			o    op
		)
		plan.Build(schedule.NewTopology(1, []int{0, 0, 0, 0}),
			&schedule.Request{Verb: tc.verb, Root: tc.root, Count: tc.count, ElemSize: 1, PartialSize: 1, Algorithm: tc.algorithm})
		o.Valid = &call.Valid{Signature: call.Signature{Verb: tc.verb, Type: elem.Uint8}}
		o.Src, o.Dst = memory[:tc.src], memory[:tc.dst]
		got := outcome{o.sendsCold(&plan, schedule.Src, o.Src), o.sendsCold(&plan, schedule.Dst, o.Dst), o.bypassesCache(&plan)}
		assert.Equal(t, tc.want, got, tc.name)
	}
}
