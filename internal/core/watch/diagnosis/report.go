package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// Call is a collective as one rank made it.
type Call struct {
	call.Signature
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
	Busy     bool         `json:"-"` // it is Silent, but has shown signs of life
	Fault    *fault.Fault // why the communicator has failed there
	Entered  bool         // it has started the call
	Waiting  bool         // it is in that call or an earlier one, not yet ended
	Call     *Call        // how it made the call; nil if it has not, or no longer remembers
	Doing    string       // the calls that it is in, on any communicator
	Awaits   []int        // the rank that its own wait is blocked on, if any
	Suspects []Suspect    // whom it blames for that wait

	Blocked *Wait // a call that it cannot leave, on any communicator
	Chain   Chain `json:"-"` // where that leads, as Follow found
	Idle    bool  // it is in no collective, and no message holds it up

	// Broken is why its links to the rank that asks have ended, if any has.
	Broken string

	// Closed means that it has closed the communicator but is still in the job,
	// and Frames is how many it has sent in all, on each link, to the rank that asks.
	Closed bool
	Frames [2]uint64
}

func byRank(r Report, rank int) int { return r.Rank - rank }

// Merge adds later reports to ones that are ascending by rank. What a rank has
// said stands if it has since fallen silent or departed.
func Merge(reports, later []Report) []Report {
	for _, r := range later {
		if i, asked := slices.BinarySearchFunc(reports, r.Rank, byRank); !asked {
			reports = slices.Insert(reports, i, r)
		} else if r.Presence == Present || reports[i].Call == nil {
			reports[i] = r
		}
	}
	return reports
}

// Unsettled returns the ranks that may yet say more of how they made the call.
func Unsettled(reports []Report) (ranks []int) {
	for _, r := range reports {
		if r.Presence != Departed && (!r.Entered || r.Waiting && r.Call != nil && r.Call.Site == "") {
			ranks = append(ranks, r.Rank)
		}
	}
	return ranks
}

// CountSilent returns how many ranks have not answered.
func CountSilent(reports []Report) (n int) {
	for _, r := range reports {
		if r.Presence == Silent {
			n++
		}
	}
	return n
}

// Leads returns the ranks to ask next about call seq: those that others suspect,
// which may be out of date, or else those that others wait for.
func Leads(seq uint64, reports []Report) (ranks []int) {
	var named []int
	for _, s := range Suspects(seq, reports) {
		named = append(named, s.Rank)
	}
	if named == nil {
		for _, r := range reports {
			named = append(named, r.Awaits...)
		}
	}
	for _, rank := range named {
		if _, asked := slices.BinarySearchFunc(reports, rank, byRank); !asked {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// Suspect is a rank that keeps a call waiting, and how.
type Suspect struct {
	Rank int
	Why  string // completes "rank 3 …"
	// Behind are the ranks that keep it waiting in turn, and so take the blame.
	Behind []int `json:",omitzero"`
}

// Mismatch returns the fault of call seq if the reports, ascending by rank,
// disagree on it.
func Mismatch(seq uint64, reports []Report) *fault.Fault {
	reports = slices.DeleteFunc(slices.Clone(reports), func(r Report) bool { return r.Call == nil })
	signatures, sites := make([]call.Signature, len(reports)), make(map[call.Signature]string)
	for i, r := range reports {
		signatures[i] = r.Call.Signature
		sites[signatures[i]] = cmp.Or(sites[signatures[i]], r.Call.Site)
	}
	d := vote.Count(signatures, func(i int) int { return reports[i].Rank })
	if d == nil {
		return nil
	}
	smallest, largest := &signatures[d.Factions[0].First], &signatures[d.Factions[len(d.Factions)-1].First]
	clauses := make([]string, len(d.Factions))
	for i, f := range d.Factions {
		own, other := &signatures[f.First], largest
		if own == other {
			other = smallest
		}
		clauses[i] = fault.RankList(f.Ranks) + " " + contrast(own, other, i == 0)
		if site := sites[*own]; site != "" {
			clauses[i] += " (" + site + ")"
		}
	}
	return fault.New(fault.Mismatch, d.Blamed, "%s", strings.Join(clauses, ", ")).In(largest.Operation(), seq)
}

// Dispute is Mismatch where the reports do not show the disagreement that the
// given ranks found: one of them has left, or made the call too long ago.
func Dispute(seq uint64, ranks []int, reports []Report) *fault.Fault {
	name := "collective"
	if i := slices.IndexFunc(reports, func(r Report) bool { return r.Call != nil }); i >= 0 {
		name = reports[i].Call.Operation()
	}
	ranks = slices.Sorted(slices.Values(ranks))
	return fault.New(fault.Mismatch, ranks, "%s did not make the same call", fault.RankList(ranks)).In(name, seq)
}

// Suspects returns the ranks that keep call seq waiting, ascending; seq is 0 for
// a message. A rank that itself waits on the communicator passes on its own suspects.
func Suspects(seq uint64, reports []Report) []Suspect {
	omission := "made the matching call"
	if seq > 0 {
		omission = fmt.Sprintf("entered call #%d", seq)
	}
	var firstHand, secondHand []Suspect
	cleared := make(map[int]bool)
	for _, r := range reports {
		switch {
		case r.Presence == Silent:
			firstHand = append(firstHand, Suspect{Rank: r.Rank, Why: r.WhySilent()})
		case r.Entered || r.Waiting:
			cleared[r.Rank] = true
			secondHand = append(secondHand, r.Suspects...)
		case r.Presence == Departed:
			firstHand = append(firstHand, Suspect{Rank: r.Rank, Why: "has closed"})
		case r.Chain.Text != "":
			firstHand = append(firstHand, Suspect{r.Rank, Elsewhere(omission, r.Doing) + ": " + r.Chain.Text, r.Chain.Ranks})
		default:
			firstHand = append(firstHand, Suspect{Rank: r.Rank, Why: Elsewhere(omission, r.Doing)})
		}
	}
	return distinct(slices.Concat(firstHand, slices.DeleteFunc(secondHand, func(s Suspect) bool { return cleared[s.Rank] })))
}

// distinct sorts suspects by rank, and keeps the first entry for each.
func distinct(suspects []Suspect) []Suspect {
	slices.SortStableFunc(suspects, func(a, b Suspect) int { return a.Rank - b.Rank })
	return slices.CompactFunc(suspects, func(a, b Suspect) bool { return a.Rank == b.Rank })
}

// NotResponding is the Why of a silent rank.
const NotResponding = "is not responding"

// WhySilent returns the Why of a Silent rank.
func (r *Report) WhySilent() string {
	if r.Busy {
		return "is alive but too busy to answer"
	}
	return NotResponding
}

// Elsewhere is the Why of a living rank that has not done something.
func Elsewhere(omission, doing string) string {
	why := "is alive but has not " + omission
	if doing != "" {
		why += " (it is in " + doing + ")"
	}
	return why
}

// Accuse returns the ranks at fault, ascending, and a sentence that says what each suspect does.
func Accuse(suspects []Suspect) (ranks []int, text string) {
	var reasons []string
	byReason := make(map[string][]int)
	for _, s := range distinct(slices.Clone(suspects)) {
		if byReason[s.Why] == nil {
			reasons = append(reasons, s.Why)
		}
		byReason[s.Why] = append(byReason[s.Why], s.Rank)
		if s.Behind != nil {
			ranks = append(ranks, s.Behind...)
		} else {
			ranks = append(ranks, s.Rank)
		}
	}
	for i, why := range reasons {
		reasons[i] = fault.RankList(byReason[why]) + " " + why
		if len(byReason[why]) > 1 {
			reasons[i] = "each of " + reasons[i]
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks), strings.Join(reasons, "; ")
}
