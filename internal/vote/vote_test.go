package vote_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/vote"
)

func TestCount(t *testing.T) {
	reversed := func(position int) int { return 9 - position }
	for votes, want := range map[string]*vote.Dissent{
		"":    nil,
		"aaa": nil,
		"ab": {Blamed: []int{8, 9}, Factions: []vote.Faction{{First: 0, Ranks: []int{9}}, {First: 1, Ranks: []int{8}}},
			Odd: 1, Usual: 0},
		"baac": {
			Blamed: []int{6, 9}, Factions: []vote.Faction{{First: 0, Ranks: []int{9}}, {First: 3, Ranks: []int{6}}, {First: 1, Ranks: []int{7, 8}}},
			Odd: 0, Usual: 1,
		},
		"baacb": {
			Blamed: []int{5, 6, 7, 8, 9}, Factions: []vote.Faction{{First: 3, Ranks: []int{6}}, {First: 0, Ranks: []int{5, 9}}, {First: 1, Ranks: []int{7, 8}}},
			Odd: 3, Usual: 0,
		},
	} {
		assert.Equal(t, want, vote.Count([]byte(votes), reversed), votes)
	}
}
