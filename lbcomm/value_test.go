package lbcomm_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

type settings struct {
	Name   string
	Rate   engine.BFloat16
	Layers []int
	Notes  map[string]any
	Parent *settings
	Start  time.Time
}

// checkVerbs moves value(i), rank i's, by all four verbs from every root, and
// checks the counters, given the bytes of each value.
func checkVerbs[V any](r rank, value func(i int) V, size func(i int) int) {
	c := r.World()
	var all []V
	others := 0
	for i := range c.Size() {
		all = append(all, value(i))
		if i != r.me {
			others += size(i)
		}
	}
	counted := func(verb string, sent, received int) {
		if c.Size() == 1 {
			sent, received = 0, 0
		}
		s := r.Stats()
		assert.Equal(r, []int64{int64(sent), int64(received), 1}, []int64{s.BytesSent, s.BytesReceived, s.Ops[verb].Calls}, "%s of %T", verb, all[0])
		r.ResetStats()
	}

	gathered, err := lbcomm.AllGather(r.ctx, c, value(r.me))
	require.NoError(r, err)
	assert.Equal(r, all, gathered)
	counted("allgather", size(r.me), others)

	for root := range c.Size() {
		rooted := func(verb string, atRoot, elsewhere [2]int) {
			if r.me == root {
				elsewhere = atRoot
			}
			counted(verb, elsewhere[0], elsewhere[1])
		}
		var rootOnly []V
		if r.me == root {
			rootOnly = all
		}

		v := value(r.me)
		require.NoError(r, lbcomm.Broadcast(r.ctx, c, &v, root))
		assert.Equal(r, value(root), v)
		rooted("broadcast", [2]int{size(root), 0}, [2]int{0, size(root)})

		gathered, err = lbcomm.Gather(r.ctx, c, value(r.me), root)
		require.NoError(r, err)
		assert.Equal(r, rootOnly, gathered)
		rooted("gather", [2]int{0, others}, [2]int{size(r.me), 0})

		v, err = lbcomm.Scatter(r.ctx, c, rootOnly, root)
		require.NoError(r, err)
		assert.Equal(r, value(r.me), v)
		rooted("scatter", [2]int{others, 0}, [2]int{0, size(r.me)})
	}
}

func TestEveryVerbOnEveryKindOfValue(t *testing.T) {
	always := func(size int) func(int) int { return func(int) int { return size } }
	type pair struct {
		OK   bool
		Loss float64
	}
	for _, n := range []int{1, 2, 5} {
		run(t, n, func(r rank) {
			checkVerbs(r, func(i int) int8 { return int8(-i) }, always(1))
			checkVerbs(r, func(i int) complex128 { return complex(float64(i), 1) }, always(16))
			checkVerbs(r, func(i int) time.Duration { return time.Duration(i) << 40 }, always(8))
			checkVerbs(r, func(i int) engine.Float16 { return engine.ToFloat16(float32(i)) }, always(2))
			checkVerbs(r, func(i int) bool { return i%2 == 1 }, always(1))
			checkVerbs(r, func(i int) pair { return pair{i == 1, float64(i)} }, always(9))
			checkVerbs(r, func(int) struct{} { return struct{}{} }, always(0))
			checkVerbs(r, func(i int) string { return strings.Repeat("x", i) }, func(i int) int { return 8 + i })
			checkVerbs(r, func(i int) []float32 { return make([]float32, i*i*i*1000) }, func(i int) int { return 8 + 4000*i*i*i })
		})
	}
}

func TestBroadcastReplacesTheValueWhole(t *testing.T) {
	full := func() settings {
		return settings{"a", engine.ToBFloat16(2), []int{1, 2}, map[string]any{"k": 1.5}, &settings{Name: "b"}, time.Unix(5, 0).UTC()}
	}
	run(t, 2, func(r rank) {
		for _, want := range []settings{{}, {Layers: []int{}, Notes: map[string]any{}}, {Layers: []int{9}, Parent: &settings{}}, full()} {
			v := want
			if r.me == 1 {
				v = full()
			}
			before := v
			require.NoError(r, lbcomm.Broadcast(r.ctx, r.World(), &v, 0))
			assert.Equal(r, want, v)
			if r.me == 1 {
				assert.Equal(r, full(), before, "what the old value referred to")
			} else {
				assert.Same(r, before.Parent, v.Parent)
			}
		}
	})
}

func TestReductions(t *testing.T) {
	run(t, 4, func(r rank) {
		sum, err := lbcomm.AllReduce(r.ctx, r.World(), int64(r.me+1), engine.Sum)
		require.NoError(r, err)
		assert.EqualValues(r, 10, sum)
		assert.Equal(r, []int64{8, 24}, []int64{r.Stats().BytesSent, r.Stats().BytesReceived})

		mean, err := lbcomm.AllReduce(r.ctx, r.World(), engine.ToBFloat16(float32(r.me)), engine.Avg)
		require.NoError(r, err)
		assert.Equal(r, float32(1.5), mean.Float32())

		r.ResetStats()
		largest, err := lbcomm.Reduce(r.ctx, r.World(), float32(r.me+1), engine.Max, 2)
		require.NoError(r, err)
		assert.Equal(r, []float32{0, 0, 4, 0}[r.me], largest)
		assert.Equal(r, []int64{4, 4, 0, 4}[r.me], r.Stats().BytesSent)
		assert.Equal(r, []int64{0, 0, 12, 0}[r.me], r.Stats().BytesReceived)
	})
}

func TestBadValueCalls(t *testing.T) {
	type model struct{ weights []float32 }
	broadcast := func(r rank, root int) error { return lbcomm.Broadcast(r.ctx, r.World(), new("x"), root) }
	for text, bad := range map[string]func(rank) error{
		"model.weights is unexported": func(r rank) error { return lbcomm.Broadcast(r.ctx, r.World(), &model{[]float32{1}}, 0) },
		"v is nil":                    func(r rank) error { return lbcomm.Broadcast[int](r.ctx, r.World(), nil, 0) },
		"root is 3":                   func(r rank) error { return broadcast(r, 3) },
		"root is -1":                  func(r rank) error { return errOf(lbcomm.Gather(r.ctx, r.World(), 1, -1)) },
		"Xor":                         func(r rank) error { return errOf(lbcomm.AllReduce(r.ctx, r.World(), 1.5, engine.Xor)) },
		"passed 2 values":             func(r rank) error { return errOf(lbcomm.Scatter(r.ctx, r.World(), []string{"a", "b"}, 1)) },
		"settings.Parent.Parent refers back": func(r rank) error {
			v := settings{}
			if r.me == 1 {
				v.Parent = &v
			}
			return errOf(lbcomm.AllGather(r.ctx, r.World(), v))
		},
	} {
		t.Run(text, func(t *testing.T) {
			run(t, 3, func(r rank) {
				err := bad(r)
				r.blamed(err, engine.ErrInvalid)
				assert.ErrorContains(r, err, text)
				r.meet()
			})
		})
	}
}

func errOf[V any](_ V, err error) error { return err }

func TestNilCommunicator(t *testing.T) {
	ctx := testkit.Context(t)
	for _, err := range []error{
		lbcomm.Broadcast(ctx, nil, new(1), 0), lbcomm.Broadcast(ctx, nil, new(""), 0),
		errOf(lbcomm.Gather(ctx, nil, 1, 0)), errOf(lbcomm.AllGather(ctx, nil, "")),
		errOf(lbcomm.Scatter(ctx, nil, []int{1}, 0)), errOf(lbcomm.Scatter(ctx, nil, []bool{true}, 0)),
		errOf(lbcomm.Reduce(ctx, nil, 1, engine.Sum, 0)), errOf(lbcomm.AllReduce(ctx, nil, 1, engine.Sum)),
	} {
		assert.ErrorIs(t, err, engine.ErrInvalid)
	}
}

func checkMismatch[A, B any](t *testing.T, odd A, usual B) {
	t.Run(fmt.Sprintf("%T and %T", odd, usual), func(t *testing.T) {
		run(t, 3, func(r rank) {
			var err error
			if r.me == 2 {
				_, err = lbcomm.AllGather(r.ctx, r.World(), odd)
			} else {
				_, err = lbcomm.AllGather(r.ctx, r.World(), usual)
			}
			assert.Equal(r, []int{2}, r.blamed(err, engine.ErrMismatch))
			r.meet()
		})
	})
}

func TestDifferentTypesAreAMismatch(t *testing.T) {
	checkMismatch(t, int64(1), 1.0)
	checkMismatch(t, int64(1), "")
	checkMismatch(t, "ab", []byte("ab"))
	checkMismatch(t, struct{ A, B int }{}, struct{ B, A int }{})
	checkMismatch(t, struct{}{}, [0]int{})
}

func TestNumbersAllocateNothing(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	run(t, 1, func(r rank) {
		for name, verb := range map[string]func() error{
			"Broadcast": func() error { x := 1.5; return lbcomm.Broadcast(r.ctx, r.World(), &x, 0) },
			"Reduce":    func() error { return errOf(lbcomm.Reduce(r.ctx, r.World(), 1, engine.Sum, 0)) },
			"AllReduce": func() error { return errOf(lbcomm.AllReduce(r.ctx, r.World(), 1, engine.Sum)) },
		} {
			require.NoError(r, verb())
			assert.Empty(r, testkit.Allocators(200, func() { _ = verb() }), name)
		}
	})
}

func benchmark(b *testing.B, op func(context.Context, *engine.Comm) error) {
	b.ReportAllocs()
	require.NoError(b, engine.RunLocal(b.Context(), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		if c.Rank() == 0 {
			b.ResetTimer()
		}
		for range b.N {
			if err := op(ctx, c); err != nil {
				return err
			}
		}
		return nil
	}))
}

func BenchmarkAllReduceNumber(b *testing.B) {
	benchmark(b, func(ctx context.Context, c *engine.Comm) error {
		return errOf(lbcomm.AllReduce(ctx, c, 1.5, engine.Sum))
	})
}

func BenchmarkAllGatherStruct(b *testing.B) {
	v := settings{Name: "model", Layers: []int{784, 100, 10}}
	benchmark(b, func(ctx context.Context, c *engine.Comm) error { return errOf(lbcomm.AllGather(ctx, c, v)) })
}
