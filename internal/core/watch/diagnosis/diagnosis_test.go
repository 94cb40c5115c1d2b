package diagnosis

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
)

var usual = call.Signature{Verb: call.Reduce, Type: elem.Float32, Op: elem.Sum, Count: 6}

func made(rank int, s call.Signature, site string) Report {
	return Report{Rank: rank, Entered: true, Call: &Call{s, site}}
}

func TestEveryFieldChangesTheHashAndIsExplained(t *testing.T) {
	for want, change := range map[string]func(*call.Signature){
		"called gather, ranks 0,2 called reduce":                                                   func(s *call.Signature) { s.Verb = call.Gather },
		"called split, ranks 0,2 called reduce":                                                    func(s *call.Signature) { s.Name = "split" },
		"passed 6 int32, ranks 0,2 passed 6 float32":                                               func(s *call.Signature) { s.Type = elem.Int32 },
		"passed 4294967302 float32, ranks 0,2 passed 6":                                            func(s *call.Signature) { s.Count += 1 << 32 },
		"passed operator Min, ranks 0,2 passed operator Sum":                                       func(s *call.Signature) { s.Op = elem.Min },
		"passed 7 float32 and root 1, ranks 0,2 passed 6 and root 0":                               func(s *call.Signature) { s.Count, s.Root = 7, 1 },
		"passed root 1, ranks 0,2 passed root 0":                                                   func(s *call.Signature) { s.Root = 1 },
		"passed device memory, ranks 0,2 passed host memory":                                       func(s *call.Signature) { s.Device = true },
		"passed a 2×3 float32 matrix, ranks 0,2 passed a slice of 6 float32":                       func(s *call.Signature) { s.Shape = call.Shape{Matrix: true, Rows: 2, Cols: 3} },
		"passed block counts with checksum 00ff, ranks 0,2 passed block counts with checksum 0000": func(s *call.Signature) { s.Blocks = 0xff },
	} {
		odd := usual
		change(&odd)
		assert.NotEqual(t, uint32(usual.Hash()), uint32(odd.Hash()), want)
		f := Mismatch(9, []Report{made(0, usual, ""), made(1, odd, ""), made(2, usual, "")})
		assert.Equal(t, &fault.Fault{Kind: fault.Mismatch, Op: "reduce", Seq: 9, Ranks: []int{1}, Text: "rank 1 " + want}, f)
	}
}

// Frames carry 32 bits of the hash, so calls that are nearly equal must differ there.
func TestNeighbouringSignaturesDoNotCollide(t *testing.T) {
	seen := make(map[uint32]call.Signature)
	for _, verb := range []call.Verb{call.Broadcast, call.Reduce, call.AllReduce} {
		for root := range 16 {
			for count := range 200 {
				s := call.Signature{Verb: verb, Type: elem.Float32, Root: root, Count: count}
				other, taken := seen[uint32(s.Hash())]
				require.False(t, taken, "%+v and %+v", s, other)
				seen[uint32(s.Hash())] = s
			}
		}
	}
}

func TestMismatchBlamesAllButTheLargestFaction(t *testing.T) {
	longer, longest := usual, usual
	longer.Count, longest.Count = 7, 8
	reports := []Report{made(0, usual, ""), {Rank: 1, Presence: Silent}, made(2, usual, "a.go:1")}
	assert.Nil(t, Mismatch(1, reports))

	reports = append(reports, made(3, longer, "b.go:2"), made(4, longest, ""))
	f := Mismatch(1, reports)
	assert.Equal(t, []int{3, 4}, f.Ranks)
	assert.Equal(t, "rank 3 passed 7 float32 (b.go:2), rank 4 passed 8, ranks 0,2 passed 6 (a.go:1)", f.Text)

	assert.Equal(t, []int{0, 2, 3, 4, 5}, Mismatch(1, append(reports, made(5, longer, ""))).Ranks, "a tie")
	assert.Equal(t, &fault.Fault{Kind: fault.Mismatch, Op: "reduce", Seq: 1, Ranks: []int{0, 1}, Text: "ranks 0,1 did not make the same call"},
		Dispute(1, []int{1, 0}, reports[:2]))
}

func TestSuspectsPreferWhatRanksSayOfThemselves(t *testing.T) {
	ranks, text := Accuse(Suspects(5, []Report{
		{Rank: 0, Entered: true, Waiting: true, Suspects: []Suspect{{Rank: 1, Why: "was late"}, {Rank: 2, Why: "was late"}, {Rank: 9, Why: NotResponding}}},
		{Rank: 1, Entered: true},
		{Rank: 2, Doing: "a barrier"},
		{Rank: 3, Presence: Silent},
		{Rank: 4, Presence: Departed},
		{Rank: 5, Waiting: true}, // in an earlier call
	}))
	assert.Equal(t, []int{2, 3, 4, 9}, ranks)
	assert.Equal(t, "rank 2 is alive but has not entered call #5 (it is in a barrier); each of ranks 3,9 is not responding; rank 4 has closed", text)
}

func TestFollowingUpOnReports(t *testing.T) {
	waiting := made(4, usual, "")
	waiting.Waiting, waiting.Awaits = true, []int{7}
	reports := Merge(
		[]Report{made(1, usual, ""), {Rank: 2}, {Rank: 5}},
		[]Report{{Rank: 0, Presence: Silent}, {Rank: 1, Presence: Silent}, {Rank: 2, Presence: Departed}, waiting})
	assert.Equal(t, []Report{{Rank: 0, Presence: Silent}, made(1, usual, ""), {Rank: 2, Presence: Departed}, waiting, {Rank: 5}}, reports)
	assert.Equal(t, []int{0, 4, 5}, Unsettled(reports))
	assert.Equal(t, 1, CountSilent(reports))
	assert.Empty(t, Leads(1, reports), "there are suspects at first hand")
	assert.Equal(t, []int{7}, Leads(1, []Report{waiting}))
	assert.Empty(t, Leads(1, []Report{waiting, {Rank: 7, Waiting: true, Awaits: []int{4}}}))
}

// Rank 8 was late when rank 10 last asked, and has since come to wait for rank 7.
func TestHearsayIsCheckedBeforeAnybodyIsBlamed(t *testing.T) {
	ranks := map[int]Report{
		10: {Rank: 10, Entered: true, Waiting: true, Awaits: []int{8}, Suspects: []Suspect{{Rank: 8, Why: "is late"}}},
		8:  {Rank: 8, Entered: true, Waiting: true, Awaits: []int{7}},
		7:  {Rank: 7, Presence: Silent},
	}
	var reports []Report
	for leads := []int{10}; leads != nil; leads = Leads(1, reports) {
		for _, rank := range leads {
			reports = Merge(reports, []Report{ranks[rank]})
		}
	}
	assert.Equal(t, []Suspect{{Rank: 7, Why: NotResponding}}, Suspects(1, reports))
}
