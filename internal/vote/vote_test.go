package vote_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/vote"
)

func TestCount(t *testing.T) {
	reversed := func(position int) int { return 9 - position }
	for votes, want := range map[string]*vote.Dissent{
		"aaa":   nil,
		"ab":    {Blamed: []int{8}, Odd: 1, Usual: 0},
		"baacb": {Blamed: []int{6, 7, 8}, Odd: 1, Usual: 0},
		"baac":  {Blamed: []int{6, 9}, Odd: 0, Usual: 1},
	} {
		assert.Equal(t, want, vote.Count([]byte(votes), reversed), votes)
	}
}
