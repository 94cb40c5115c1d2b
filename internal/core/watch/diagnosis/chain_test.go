package diagnosis

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/call"
)

// Rank 0 waits for rank 1 in every case. A rank that is not listed is in no call.
func TestFollow(t *testing.T) {
	in := func(verb call.Verb, peer int) Report { return Report{Doing: "x", Blocked: &Wait{verb, peer}} }
	silent, longRing := Report{Presence: Silent}, map[int]Report{}
	for rank := range 2 * maxChain {
		longRing[rank] = in(call.Send, (rank+1)%(2*maxChain))
	}
	for name, tc := range map[string]struct {
		ranks  map[int]Report
		blamed []int
		text   string
	}{
		"own cycle":         {map[int]Report{0: in(call.Send, 1), 1: in(call.Send, 2), 2: in(call.Send, 0)}, []int{0, 1, 2}, "0 → 1 → 2 → 0 form"},
		"others' cycle":     {map[int]Report{1: in(call.Barrier, 3), 3: in(call.Send, 2), 2: in(call.Send, 3)}, []int{2, 3}, "2 → 3 → 2 form"},
		"long ring":         {longRing, []int{1}, "1 → 2 → 3 → … each wait"},
		"frozen":            {map[int]Report{1: in(call.Recv, 2), 2: in(call.Barrier, 3), 3: silent}, []int{3}, "rank 3, which is not responding"},
		"late":              {map[int]Report{1: in(call.Barrier, 2)}, []int{2}, "rank 2, which is alive"},
		"late for messages": {map[int]Report{1: in(call.Recv, 2), 2: in(call.Send, 3), 3: {Doing: "y", Idle: true}}, []int{3}, "rank 3, which is alive"},
		"deadlock":          {map[int]Report{1: in(call.Recv, 3), 3: in(call.Recv, 2), 2: in(call.Barrier, 3)}, []int{2, 3}, "2 → 3 → 2 wait for each other"},
		"wrong tag":         {map[int]Report{0: in(call.Send, 1), 1: in(call.Recv, 0)}, []int{1}, "(it is in x)"},
		"opposite order":    {map[int]Report{1: in(call.Barrier, 0), 0: in(call.Barrier, 2), 2: silent}, []int{1}, "(it is in x)"},
		"busy":              {map[int]Report{1: in(call.Barrier, 2), 2: {Doing: "y"}}, []int{1}, "(it is in x)"},
	} {
		ask := func(rank int) Report {
			r, listed := tc.ranks[rank]
			r.Rank, r.Idle = rank, r.Idle || !listed
			return r
		}
		reports := []Report{ask(1)}
		Follow(reports, 0, ask)
		blamed, text := Accuse(Suspects(0, reports))
		assert.Equal(t, tc.blamed, blamed, name)
		assert.Contains(t, text, tc.text, name)
	}
}
