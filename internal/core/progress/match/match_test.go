package match

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type entry struct{ item Item[entry] }

func newEntry(key Key) *entry {
	e := new(entry)
	e.item.Key, e.item.Value = key, e
	return e
}

func TestQueuesMatchAsAPlainSearchDoes(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	key := func(ofReceive bool) Key {
		k := Key{r.Int32N(4), r.Int32N(12), r.IntN(8) == 0}
		if ofReceive && r.IntN(20) == 0 {
			k.Source = call.AnySource
		}
		if ofReceive && r.IntN(20) == 0 {
			k.Tag = call.AnyTag
		}
		return k
	}
	for _, holdsReceives := range []bool{false, true} {
		var q Queue[entry]
		var plain []*entry
		indexed := 0
		for step := range 20_000 {
			if growing := step/1000%2 == 0; len(plain) == 0 || growing && r.IntN(3) > 0 || r.IntN(5) == 0 {
				plain = append(plain, newEntry(key(holdsReceives)))
				q.Push(&plain[len(plain)-1].item)
				continue
			}
			k := key(!holdsReceives)
			find, takes := q.FindMessage, k.takes
			if holdsReceives {
				find, takes = q.FindReceive, func(receive Key) bool { return receive.takes(k) }
			}
			i := slices.IndexFunc(plain, func(e *entry) bool { return takes(e.item.Key) })
			if found := find(k); i < 0 {
				require.Nil(t, found)
				i = r.IntN(len(plain)) // as if it were cancelled
			} else {
				require.Same(t, plain[i], found)
			}
			plain[i].item.Remove()
			plain = slices.Delete(plain, i, i+1)
			require.Equal(t, len(plain), q.Len())
			if q.index != nil {
				indexed++
				require.LessOrEqual(t, len(q.indexed), 2*q.Len(), "the index holds on to removed items")
			}
		}
		assert.Greater(t, indexed, 1000)
	}
}

// A plain search would take 10¹⁰ steps, and miss the test's deadline.
func TestBacklogIsTakenFromItsFarEnd(t *testing.T) {
	n := int32(10_000)
	if testkit.Slow() {
		n = 150_000
	}
	ctx := testkit.Context(t)
	var q Queue[entry]
	for tag := range n {
		q.Push(&newEntry(Key{Tag: tag}).item)
	}
	for tag := n - 1; tag >= 0 && ctx.Err() == nil; tag-- {
		q.FindMessage(Key{Source: call.AnySource, Tag: tag}).item.Remove()
	}
	assert.Nil(t, q.Front())
}
