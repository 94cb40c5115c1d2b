package matrix_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestVerbsPackViewsAndSparePadding(t *testing.T) {
	const n, root = 3, 1
	type dense32 = *matrix.Dense[float32]
	sum := func(i, j int) float32 { return distinct(0)(i, j) + distinct(1)(i, j) + distinct(2)(i, j) }
	onlyAt := func(rank int, f func(i, j int) float32) func(int) func(i, j int) float32 {
		return func(r int) func(i, j int) float32 {
			if r == rank {
				return f
			}
			return distinct(r)
		}
	}
	verbs := []struct {
		name  string
		run   func(r *rank, m dense32) error
		start func(r *rank, m dense32) *async.Request
		want  func(rank int) func(i, j int) float32
	}{{
		"allreduce",
		func(r *rank, m dense32) error { return matrix.AllReduce(r.ctx, r.Comm, m, engine.Sum) },
		func(r *rank, m dense32) *async.Request { return matrix.IAllReduce(r.ctx, r.Comm, m, engine.Sum) },
		func(int) func(i, j int) float32 { return sum },
	}, {
		"broadcast",
		func(r *rank, m dense32) error { return matrix.Broadcast(r.ctx, r.Comm, m, root) },
		func(r *rank, m dense32) *async.Request { return matrix.IBroadcast(r.ctx, r.Comm, m, root) },
		func(int) func(i, j int) float32 { return distinct(root) },
	}, {
		"reduce",
		func(r *rank, m dense32) error { return matrix.Reduce(r.ctx, r.Comm, m, engine.Sum, root) },
		func(r *rank, m dense32) *async.Request { return matrix.IReduce(r.ctx, r.Comm, m, engine.Sum, root) },
		onlyAt(root, sum),
	}, {
		"message",
		func(r *rank, m dense32) (err error) {
			switch r.Rank() {
			case 0:
				err = matrix.Send(r.ctx, r.Comm, m, 1, 7)
			case 1:
				status := must(matrix.Recv(r.ctx, r.Comm, m, 0, 7))
				assert.Equal(t, engine.Status{Source: 0, Tag: 7, Count: 12}, status)
			}
			return err
		},
		func(r *rank, m dense32) *async.Request {
			switch r.Rank() {
			case 0:
				return matrix.ISend(r.ctx, r.Comm, m, 1, 7)
			case 1:
				return matrix.IRecv(r.ctx, r.Comm, m, 0, 7, nil)
			}
			return nil
		},
		onlyAt(1, distinct(0)),
	}}
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, n, func(r *rank) {
			for _, verb := range verbs {
				// Ranks 0 and 1 meet in every pairing of strided or not, blocking or not.
				for variant := range 16 {
					mine := variant >> (2 * (r.Rank() % 2))
					padded := dense(r, 3, 4+mine&1, distinct(r.Rank()))
					m := padded.Slice(0, 3, 0, 4)
					if mine&2 == 0 {
						check(verb.run(r, m))
					} else {
						check(verb.start(r, m).Wait())
					}
					holds(r, m, verb.want(r.Rank()), verb.name, variant)
					padding := padded.Slice(0, 3, 4, 4+mine&1)
					holds(r, padding, func(i, _ int) float32 { return distinct(r.Rank())(i, 4) }, verb.name, variant)
				}
			}
		})
	})
}

func TestEveryElementSize(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 2, func(r *rank) {
			moveType(r, func(n int) int8 { return int8(n) })
			moveType(r, func(n int) engine.BFloat16 { return engine.ToBFloat16(float32(n)) })
			moveType(r, func(n int) uint32 { return uint32(n) << 20 })
			moveType(r, func(n int) int64 { return int64(n) << 40 })
			if r.stream == nil {
				moveType(r, func(n int) complex128 { return complex(float64(n), 1) })
			}
		})
	})
}

func moveType[T engine.Number](r *rank, of func(int) T) {
	f := func(i, j int) T { return of(1 + 10*i + j) }
	g := r.gridOf(0)
	src := dealt(r, g, 5, 7, layout(matrix.Star, matrix.VC), f)
	dst := dealt(r, g, 5, 7, layout(matrix.VC, matrix.Star), constant(of(0)))
	check(matrix.Redistribute(r.ctx, dst, src))
	holdsShare(r, dst, f)

	view := dense(r, 3, 4, func(i, j int) T { return of(r.Rank() * (1 + 10*i + j)) }).Slice(0, 3, 0, 3)
	check(matrix.Broadcast(r.ctx, r.Comm, view, 1))
	holds(r, view, f)
}

func TestRingOfMessages(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 3, func(r *rank) {
			next, previous := (r.Rank()+1)%3, (r.Rank()+2)%3
			out := dense(r, 300, 301, distinct(r.Rank())).Slice(0, 300, 0, 300)
			in := dense(r, 300, 302, constant[float32](0)).Slice(0, 300, 1, 301)
			var status engine.Status
			check(async.WaitAll(
				matrix.ISend(r.ctx, r.Comm, out, next, r.Rank()),
				matrix.IRecv(r.ctx, r.Comm, in, previous, engine.AnyTag, &status)))
			assert.Equal(t, engine.Status{Source: previous, Tag: previous, Count: 90000}, status)
			holds(r, in, distinct(previous))
		})
	})
}

func TestEmptyMatrices(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 2, func(r *rank) {
			m := dense(r, 3, 4, distinct(0)).Slice(0, 3, 2, 2)
			check(matrix.AllReduce(r.ctx, r.Comm, m, engine.Max))
			check(matrix.IBroadcast(r.ctx, r.Comm, m, 1).Wait())
			check(matrix.Reduce(r.ctx, r.Comm, m, engine.Avg, 0))
			check(async.WaitAll(matrix.ISend(r.ctx, r.Comm, m, 1-r.Rank(), 0), matrix.IRecv(r.ctx, r.Comm, m, 1-r.Rank(), 0, nil)))
			assert.Zero(t, r.Stats().BytesSent)
		})
	})
}

func TestGatherOfDifferingShapes(t *testing.T) {
	shapes := [][2]int{{2, 3}, {0, 4}, {3, 1}, {1, 5}}
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, len(shapes), func(r *rank) {
			mine := shapes[r.Rank()]
			parts := must(matrix.Gather(r.ctx, r.Comm, dense(r, 4, 5, distinct(r.Rank())).Slice(0, mine[0], 0, mine[1]), 2))
			check(r.sync(r.Barrier(r.ctx))) // a device call is counted by the time the next has ended
			counted := r.Stats().Ops["gather"]
			assert.EqualValues(t, 1, counted.Calls)
			if r.Rank() != 2 {
				assert.Nil(t, parts)
				assert.Equal(t, [2]int64{int64(4 * mine[0] * mine[1]), 0}, [2]int64{counted.BytesSent, counted.BytesReceived})
				return
			}
			assert.Equal(t, [2]int64{0, 4 * 11}, [2]int64{counted.BytesSent, counted.BytesReceived})
			assert.Len(t, parts, len(shapes))
			for from, part := range parts {
				assert.Equal(t, shapes[from], dims(part))
				holds(r, part, distinct(from))
				check(part.Free())
			}
		})
	})
}

func TestShapesAreChecked(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		shaped := func(r *rank) *matrix.Dense[float32] {
			if r.Rank() == 1 {
				return dense(r, 3, 2, distinct(0))
			}
			return dense(r, 2, 3, distinct(0))
		}
		s.run(t, 3, func(r *rank) {
			r.fails(t, matrix.AllReduce(r.ctx, r.Comm, shaped(r), engine.Sum), engine.ErrMismatch, "")
		})
		s.run(t, 2, func(r *rank) {
			if r.Rank() == 0 {
				r.failing = true
				_ = matrix.Send(r.ctx, r.Comm, shaped(r), 1, 0) // a rank that only sends need not learn of it
				return
			}
			_, err := matrix.Recv(r.ctx, r.Comm, shaped(r), 0, 0)
			r.fails(t, err, engine.ErrMismatch, "")
		})
	})
}

func TestMixingHostAndDeviceIsAMismatch(t *testing.T) {
	onDevices(t, func(t *testing.T, s site) {
		for _, verb := range []func(r *rank) error{
			func(r *rank) error { return matrix.AllReduce(r.ctx, r.Comm, dense(r, 2, 2, distinct(0)), engine.Sum) },
			func(r *rank) error {
				g := r.gridOf(0)
				return matrix.Redistribute(r.ctx,
					dealt(r, g, 2, 2, layout(matrix.VC, matrix.Star), distinct(0)), dealt(r, g, 2, 2, layout(matrix.Star, matrix.VC), distinct(0)))
			},
		} {
			s.run(t, 2, func(r *rank) {
				if r.Rank() == 0 {
					r.stream = nil
				}
				r.fails(t, verb(r), engine.ErrMismatch, "")
			})
		}
	})
}

func TestOneRanksBadArgumentFailsAll(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 3, func(r *rank) {
			m := dense(r, 2, 2, distinct(0))
			if r.Rank() == 1 {
				m = nil
			}
			r.fails(t, matrix.IAllReduce(r.ctx, r.Comm, m, engine.Sum).Wait(), engine.ErrInvalid, "nil")
		})
		s.run(t, 2, func(r *rank) {
			_, err := matrix.Gather(r.ctx, r.Comm, dense(r, 2, 2, distinct(0)), 2)
			r.fails(t, err, engine.ErrInvalid, "root is 2")
		})
		s.run(t, 1, func(r *rank) {
			m := dense(r, 2, 2, distinct(0))
			r.fails(t, matrix.Broadcast(r.ctx, nil, m, 0), engine.ErrInvalid, "")
			_, err := matrix.Gather(r.ctx, nil, m, 0)
			r.fails(t, err, engine.ErrInvalid, "")
		})
	})
}

func TestContiguousCallsDoNotAllocate(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	const calls = 200
	site{testkit.Context(t), onHost}.run(t, 2, func(r *rank) {
		m := matrix.NewDense[float32](8, 8, nil)
		round := func() {
			check(matrix.AllReduce(r.ctx, r.Comm, m, engine.Sum))
			check(matrix.Broadcast(r.ctx, r.Comm, m, 0))
			check(matrix.Reduce(r.ctx, r.Comm, m, engine.Sum, 1))
			if r.Rank() == 0 {
				check(matrix.Send(r.ctx, r.Comm, m, 1, 0))
			} else {
				must(matrix.Recv(r.ctx, r.Comm, m, 0, 0))
			}
		}
		round()
		assert.Empty(t, testkit.Allocators(calls, round))
	})
}
