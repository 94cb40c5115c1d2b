package fault

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFaultKeepsItsFirstCallAndIsNeverChanged(t *testing.T) {
	plain := New(Mismatch, []int{3, 1, 3}, "%d disagree", 2)
	named := plain.Because(errors.New("local")).In("reduce", 4).In("barrier", 5)
	assert.Equal(t, &Fault{Kind: Mismatch, Ranks: []int{1, 3}, Text: "2 disagree"}, plain)
	assert.EqualError(t, named.Cause, "local")

	wire, err := json.Marshal(named)
	require.NoError(t, err)
	var remote Fault
	require.NoError(t, json.Unmarshal(wire, &remote))
	assert.Equal(t, Fault{Kind: Mismatch, Op: "reduce", Seq: 4, Ranks: []int{1, 3}, Text: "2 disagree"}, remote)
}

func TestLongTextIsCutBetweenCharacters(t *testing.T) {
	text := New(Aborted, nil, "x%s", strings.Repeat("é", maxText)).Text
	assert.True(t, utf8.ValidString(text))
	assert.Len(t, text, maxText-1+len("…"))
}

func TestRankList(t *testing.T) {
	assert.Equal(t, "rank 2", RankList([]int{2}))
	assert.Equal(t, "ranks 0,1,2,4-7,9", RankList([]int{0, 1, 2, 4, 5, 6, 7, 9}))
}
