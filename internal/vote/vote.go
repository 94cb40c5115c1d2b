// Package vote has the one rule of blame for ranks that disagree: all but the
// largest faction are at fault, and all are on a tie.
package vote

import "slices"

// Faction is the ranks that cast one vote.
type Faction struct {
	First int   // the position of the earliest of them
	Ranks []int // in the world, ascending
}

// Dissent is the outcome of a vote that was not unanimous.
type Dissent struct {
	Blamed   []int     // the world ranks at fault, ascending
	Factions []Faction // smallest first, and equal ones in the order of their votes
	// Usual is the position of a vote of a largest faction, and Odd of one that
	// differs from it, for a message that contrasts the two.
	Odd, Usual int
}

// Count returns nil if all votes are equal. worldRank says who cast the vote at a position.
func Count[V comparable](votes []V, worldRank func(position int) int) *Dissent {
	var factions []Faction
	index := make(map[V]int)
	for position, v := range votes {
		i, seen := index[v]
		if !seen {
			i, index[v] = len(factions), len(factions)
			factions = append(factions, Faction{First: position})
		}
		factions[i].Ranks = append(factions[i].Ranks, worldRank(position))
	}
	if len(factions) < 2 {
		return nil
	}
	slices.SortStableFunc(factions, func(a, b Faction) int { return len(a.Ranks) - len(b.Ranks) })
	largest := len(factions[len(factions)-1].Ranks)
	usual := slices.IndexFunc(factions, func(f Faction) bool { return len(f.Ranks) == largest })
	odd, tie := 0, usual < len(factions)-1
	if usual == 0 {
		odd = 1
	}
	d := &Dissent{Factions: factions, Odd: factions[odd].First, Usual: factions[usual].First}
	for i, f := range factions {
		slices.Sort(f.Ranks)
		if i != usual || tie {
			d.Blamed = append(d.Blamed, f.Ranks...)
		}
	}
	slices.Sort(d.Blamed)
	return d
}
