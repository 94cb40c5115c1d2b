package call

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// randomSpec draws from so few values that calls often differ in one field alone.
func randomSpec(r *rand.Rand, memory []byte) *Spec {
	rarely := func() bool { return r.IntN(12) == 0 }
	pick := func(values ...int) int { return values[r.IntN(len(values))] }
	s := &Spec{
		Verb: Verb(pick(int(Broadcast), int(AllReduce), int(Gather), int(AllGatherV), int(Send), int(Recv))),
		Type: elem.Type(pick(int(elem.Int32), int(elem.Float32))), Op: elem.Op(pick(int(elem.Sum), int(elem.Xor))),
		Root: pick(0, 1, 2, AnySource), Tag: pick(0, 0, 0, 7, AnyTag, -2, MaxTag+1),
		Dst: memory[4*pick(0, 1):][:4*pick(1, 2)], Src: memory[4*pick(0, 1, 8):][:4*pick(1, 2)],
		Device: rarely(), Composite: rarely(), Uncounted: rarely(), Library: rarely(),
	}
	if s.Device {
		s.DstLen, s.SrcLen = pick(1, 2), pick(1, 2)
	}
	if s.Verb.Varying() {
		s.Recv.Counts = []int{pick(0, 1), pick(0, 1)}
	}
	if rarely() {
		s.Name, s.Detail = strconv.Itoa(pick(0, 1)), strconv.Itoa(pick(0, 1))
		s.Encoded = r.IntN(2) == 0
	}
	if rarely() {
		s.Shape = Shape{true, pick(1, 2), pick(1, 2)}
	}
	return s
}

func TestCacheAnswersAsCheckDoes(t *testing.T) {
	r, memory := rand.New(rand.NewPCG(1, 2)), make([]byte, 64)
	cache := Cache[int]{Rank: 1, Size: 2}
	hits := 0
	for range 100_000 {
		s := randomSpec(r, memory)
		var want Valid
		wantErr := want.Check(s, 1, 2)
		e, err := cache.Acquire(s)
		if wantErr != nil || err != nil {
			require.Equal(t, fmt.Sprint(wantErr), fmt.Sprint(err))
			continue
		}
		got := e.Valid
		got.blocks = want.blocks
		if !reflect.DeepEqual(want, got) {
			require.Equal(t, want, got)
		}
		if e.Planned {
			hits++
		}
		cache.SetPlanned(e, 1)
		cache.Release(e)
	}
	assert.Greater(t, hits, 5000)
}

// A field that Check reads and the key lacks would let an invalid call pass for a valid one.
func TestCacheKnowsEveryFieldOfSpec(t *testing.T) {
	assert.Equal(t, 21, reflect.TypeFor[Spec]().NumField(), "add the new field to the key and to randomSpec")
}

func TestCacheIsBoundedAndSparesEntriesInUse(t *testing.T) {
	cache, memory := Cache[int]{Size: 1}, make([]byte, 3*maxEntries)
	acquire := func(n int) *Entry[int] {
		e, err := cache.Acquire(&Spec{Verb: Broadcast, Type: elem.Uint8, Dst: memory[:n]})
		if err != nil {
			t.Fatal(err)
		}
		return e
	}
	held := acquire(0)
	everyLength := func() {
		for n := 1; n < len(memory); n++ {
			cache.Release(acquire(n))
		}
	}
	assert.Zero(t, testing.AllocsPerRun(2, everyLength))
	assert.LessOrEqual(t, cache.entries+len(cache.spare), maxEntries)
	assert.Zero(t, held.Count)

	cache.SetPlanned(acquire(1), 2*maxWeight)
	acquire(2)
	assert.Equal(t, 1, cache.entries+len(cache.spare), "heavy plans are let go")
}

func TestReceiveHoldsWhatFits(t *testing.T) {
	slice, matrix := Envelope{Count: 6, Type: elem.Int32}, Envelope{Count: 6, Columns: 4, Type: elem.Int32}
	assert.True(t, slice.Holds(Envelope{Count: 5, Type: elem.Int32}))
	assert.True(t, slice.Holds(matrix) && matrix.Holds(slice))
	assert.False(t, slice.Holds(Envelope{Count: 7, Type: elem.Int32}))
	assert.False(t, slice.Holds(Envelope{Count: 6, Type: elem.Float32}))
	assert.False(t, slice.Holds(Envelope{Count: 6, Type: elem.Int32, Flags: deviceFlag}))
	assert.False(t, matrix.Holds(Envelope{Count: 3, Columns: 4, Type: elem.Int32}))
	assert.False(t, matrix.Holds(Envelope{Count: 6, Columns: 3, Type: elem.Int32}))
	assert.Equal(t, "a 2×3 int32 matrix", matrix.Describe())
}
