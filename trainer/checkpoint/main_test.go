package checkpoint

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestMain(m *testing.M) {
	procs.Serve()
	testkit.Main(m)
}

// smallChunk takes small matrices along the paths of large ones.
const smallChunk = 24

// unsynced is the disk without its waits, for the tests that are not about them.
type unsynced struct{ disk }

type unsyncedFile struct{ file }

func (unsynced) SyncDir(string) error { return nil }
func (unsyncedFile) Sync() error      { return nil }

func (u unsynced) OpenFile(path string, flag int) (file, error) {
	f, err := u.disk.OpenFile(path, flag)
	return unsyncedFile{f}, err
}

// A rank is one rank of a test. A failed requirement ends the job.
type rank struct {
	t    testing.TB
	ctx  context.Context
	comm *engine.Comm
	me   int
}

type failedRequirement struct{}

func (r *rank) Errorf(format string, args ...any) { r.t.Errorf(format, args...) }
func (r *rank) FailNow()                          { panic(failedRequirement{}) }

func onRanks(t testing.TB, n int, test func(r *rank)) {
	t.Helper()
	require.NoError(t, engine.RunLocal(testkit.Context(t), n, engine.Config{}, func(ctx context.Context, c *engine.Comm) (err error) {
		defer func() {
			switch p := recover(); p {
			case nil:
			case failedRequirement{}:
				err = assert.AnError
			default:
				panic(p)
			}
		}()
		test(&rank{t, ctx, c, c.Rank()})
		return nil
	}))
}

func (r *rank) save(dir string, s State) error {
	return save(r.ctx, r.comm, dir, s, unsynced{}, smallChunk)
}

func (r *rank) load(path string, s State) error { return load(r.ctx, r.comm, path, s, smallChunk) }

// alone has rank 0 call f while the others wait.
func (r *rank) alone(f func()) {
	require.NoError(r, r.comm.Barrier(r.ctx))
	if r.me == 0 {
		f()
	}
	require.NoError(r, r.comm.Barrier(r.ctx))
}

// refused requires an error of a kind and with some words, after which the communicator works.
func (r *rank) refused(err, kind error, words ...string) {
	require.ErrorIs(r, err, kind)
	require.ErrorAs(r, err, new(*engine.OpError))
	if kind != os.ErrNotExist { //nolint:errorlint // kind is a sentinel
		assert.NotErrorIs(r, err, os.ErrNotExist)
	}
	for _, word := range words {
		assert.ErrorContains(r, err, word)
	}
	require.NoError(r, r.comm.Barrier(r.ctx))
}

func (r *rank) grid(height int) *grid.Grid {
	g, err := grid.New(r.ctx, r.comm, height)
	require.NoError(r, err)
	return g
}

var (
	byRows = matrix.Layout{Rows: matrix.VC, Cols: matrix.Star}
	byCols = matrix.Layout{Rows: matrix.Star, Cols: matrix.VC}
)

// element is what the tests' matrices hold. It is exact in float32.
func element(seed, i, j int) float32 { return float32(seed*1_000_000 + i*1000 + j) }

func (r *rank) dist(g *grid.Grid, rows, cols int, l matrix.Layout, seed int) *matrix.Dist[float32] {
	d, err := matrix.NewDist[float32](g, rows, cols, l)
	require.NoError(r, err)
	require.NoError(r, d.Fill(func(i, j int) float32 { return element(seed, i, j) }))
	return d
}

func dense(rows, cols, seed int) *matrix.Dense[float32] {
	m := matrix.NewDense[float32](rows, cols, nil)
	for i := range rows * cols {
		m.Set(i/cols, i%cols, element(seed, i/cols, i%cols))
	}
	return m
}

func fileNames(t require.TestingT, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}
