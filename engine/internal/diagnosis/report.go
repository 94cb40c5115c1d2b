package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
)

// Call is a collective as one rank made it.
type Call struct {
	Signature
	Site string // "train.go:88", where it is known
}

// Presence is whether a rank could be asked.
type Presence uint8

// The presences.
const (
	Present  Presence = iota
	Silent            // it did not answer in time: frozen, or cut off
	Departed          // it has closed the communicator, or its process is gone
)

// Report is what a rank says when asked about one call on one communicator.
type Report struct {
	Rank     int // in the world
	Presence Presence
	Fault    *fault.Fault // why the communicator has failed there
	Entered  bool         // it has started the call
	Waiting  bool         // it is in that call or an earlier one, not yet ended
	Call     *Call        // nil unless it has, and still remembers
	Doing    string       // the calls that it is in, on any communicator
	Suspects []Suspect    // whom it blames for its own wait

	// Closed means that it has closed the communicator but is still in the job,
	// and has sent the rank that asks so many Frames in all.
	Closed bool
	Frames uint64
}

// Suspect is a rank that keeps a call waiting, and how.
type Suspect struct {
	Rank int
	Why  string // completes "rank 3 …"
}

// A faction is the ranks that made a call in the same way.
type faction struct {
	call  Call
	ranks []int
}

// Mismatch returns the fault of call seq if the reports, ascending by rank,
// disagree on it. It blames all but the largest faction, or all on a tie.
func Mismatch(seq uint64, reports []Report) *fault.Fault {
	var factions []faction
	for _, r := range reports {
		if r.Call == nil {
			continue
		}
		i := slices.IndexFunc(factions, func(f faction) bool { return f.call.Signature == r.Call.Signature })
		if i < 0 {
			i, factions = len(factions), append(factions, faction{call: *r.Call})
		}
		factions[i].ranks = append(factions[i].ranks, r.Rank)
		factions[i].call.Site = cmp.Or(factions[i].call.Site, r.Call.Site)
	}
	if len(factions) < 2 {
		return nil
	}
	slices.SortStableFunc(factions, func(a, b faction) int { return len(a.ranks) - len(b.ranks) })
	last := len(factions) - 1
	tie := len(factions[last].ranks) == len(factions[last-1].ranks)

	var blamed []int
	var clauses []string
	for i, f := range factions {
		other := &factions[last].call.Signature
		if i == last {
			other = &factions[0].call.Signature
		}
		if i < last || tie {
			blamed = append(blamed, f.ranks...)
		}
		clause := fault.RankList(f.ranks) + " " + f.call.contrast(other, i == 0)
		if f.call.Site != "" {
			clause += " (" + f.call.Site + ")"
		}
		clauses = append(clauses, clause)
	}
	return fault.New(fault.Mismatch, blamed, "%s", strings.Join(clauses, ", ")).In(factions[last].call.Operation(), seq)
}

// Suspects returns the ranks that keep call seq waiting, ascending; seq is 0 for
// a message. A rank that itself waits on the communicator passes on its own suspects.
func Suspects(seq uint64, reports []Report) []Suspect {
	var firstHand, hearsay []Suspect
	cleared := make(map[int]bool)
	for _, r := range reports {
		switch {
		case r.Presence == Silent:
			firstHand = append(firstHand, Suspect{r.Rank, "is not responding"})
		case r.Entered || r.Waiting:
			cleared[r.Rank] = true
			hearsay = append(hearsay, r.Suspects...)
		case r.Presence == Departed:
			firstHand = append(firstHand, Suspect{r.Rank, "has closed"})
		default:
			firstHand = append(firstHand, Suspect{r.Rank, elsewhere(seq, r.Doing)})
		}
	}
	suspects := slices.Concat(firstHand, slices.DeleteFunc(hearsay, func(s Suspect) bool { return cleared[s.Rank] }))
	slices.SortStableFunc(suspects, func(a, b Suspect) int { return a.Rank - b.Rank })
	return slices.CompactFunc(suspects, func(a, b Suspect) bool { return a.Rank == b.Rank })
}

func elsewhere(seq uint64, doing string) string {
	why := "is alive but has not made the matching call"
	if seq > 0 {
		why = fmt.Sprintf("is alive but has not entered call #%d", seq)
	}
	if doing != "" {
		why += " (it is in " + doing + ")"
	}
	return why
}

// Accuse returns the suspects' ranks, and a sentence that says what each does.
func Accuse(suspects []Suspect) (ranks []int, text string) {
	var reasons []string
	byReason := make(map[string][]int)
	for _, s := range suspects {
		if byReason[s.Why] == nil {
			reasons = append(reasons, s.Why)
		}
		byReason[s.Why] = append(byReason[s.Why], s.Rank)
		ranks = append(ranks, s.Rank)
	}
	for i, why := range reasons {
		if reasons[i] = fault.RankList(byReason[why]) + " " + why; len(byReason[why]) > 1 {
			reasons[i] = "each of " + reasons[i]
		}
	}
	return ranks, strings.Join(reasons, "; ")
}
