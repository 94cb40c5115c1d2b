//go:build linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

var matrixLayouts = []matrix.Layout{
	{Rows: matrix.MC, Cols: matrix.MR}, {Rows: matrix.VC, Cols: matrix.Star},
	{Rows: matrix.Star, Cols: matrix.VR}, {Rows: matrix.Star, Cols: matrix.Star},
}

// A model is a version number, and matrices whose every element tells which version it is of.
type model struct {
	version  int
	matrices []*matrix.Dist[int32]
}

// The rows of a model's matrices, and the most columns, with which the first takes two chunks.
const modelRows, maxModelCols = 300, 512

// newModel has a matrix in each layout, of version 0.
func (r *rank) newModel(g *grid.Grid, cols int) *model {
	m := new(model)
	for i, layout := range matrixLayouts {
		d, err := matrix.NewDist[int32](g, modelRows>>i, cols, layout)
		require.NoError(r, err)
		m.matrices = append(m.matrices, d)
	}
	m.set(0)
	return m
}

func (m *model) state() checkpoint.State {
	s := checkpoint.State{"version": &m.version}
	for i, d := range m.matrices {
		s[fmt.Sprint("matrix ", i)] = d
	}
	return s
}

// eachRow visits the local rows, each with what it holds in a version.
func (m *model) eachRow(version int, visit func(row []int32, content ramp)) {
	for source, d := range m.matrices {
		rows, cols := d.Local().Dims()
		data, stride := d.Local().Raw()
		for i := 0; i < rows && cols > 0; i++ {
			content := rampOf(version, source).from(d.GlobalRow(i)*maxModelCols + d.GlobalCol(0))
			content.slope *= int32(d.GlobalCol(min(1, cols-1)) - d.GlobalCol(0))
			visit(data[i*stride:][:cols], content)
		}
	}
}

func (m *model) set(version int) {
	m.version = version
	m.eachRow(version, func(row []int32, content ramp) { content.fill(row) })
}

// isWhole checks that all of a model is of its version.
func (r *rank) isWhole(m *model) {
	what := fmt.Sprint("a row of version ", m.version)
	m.eachRow(m.version, func(row []int32, content ramp) { r.holds(row, content, what) })
}

// checkpoints is a workload that saves and loads by turns, in one directory.
type checkpoints struct {
	*rank
	round round
	c     *engine.Comm
	dir   string
	cols  int
	model *model
	// The last versions whose Save this rank has seen succeed, and may have; 0 for none.
	saved, begun int
}

func newCheckpoints(r *rank, p round, c *engine.Comm) workload {
	w := &checkpoints{rank: r, round: p, c: c, dir: filepath.Join(r.board, "checkpoint"), cols: maxModelCols >> p.random.IntN(8)}
	w.layOut(r.world)
	return w
}

func (w *checkpoints) layOut(c *engine.Comm) {
	g, err := grid.New(w.ctx, c, 0)
	require.NoError(w, err)
	w.Cleanup(func() { assert.NoError(w, g.Close()) })
	w.model = w.newModel(g, w.cols)
}

func (w *checkpoints) take(ctx context.Context, number int) error {
	mistaken := w.round.isMismatchAt(number) && w.me == w.round.victim
	if number%2 == 1 && mistaken {
		return w.load(ctx, w.board)
	} else if number%2 == 1 {
		return w.load(ctx, w.dir)
	}
	w.model.set(w.saved + 1)
	if mistaken {
		w.model.matrices[len(matrixLayouts)-1].Local().Set(0, 0, -1) // of which all ranks have a copy
	}
	if !w.round.isMismatchAt(number) {
		w.begun = w.saved + 1
	}
	err := checkpoint.Save(ctx, w.c, w.dir, w.model.state())
	if err == nil {
		w.saved++
	}
	return err
}

// load checks that the directory holds one checkpoint whole, which is not older than the last that was saved.
func (w *checkpoints) load(ctx context.Context, dir string) error {
	w.model.set(0)
	err := checkpoint.Load(ctx, w.c, dir, w.model.state())
	if err != nil {
		require.Zero(w, w.model.version, "a Load that failed has changed a value")
		return err
	}
	require.GreaterOrEqual(w, w.model.version, max(w.saved, 1))
	require.LessOrEqual(w, w.model.version, w.begun)
	w.isWhole(w.model)
	w.saved = w.model.version
	return nil
}

func (w *checkpoints) abort() { w.c.Abort(nil) }

// resume also checks that the next Save clears away what the broken one has left.
func (w *checkpoints) resume(c *engine.Comm) {
	w.c, w.round.blow = c, ""
	w.layOut(c)
	if err := w.load(w.ctx, w.dir); w.saved > 0 || !errors.Is(err, fs.ErrNotExist) {
		require.NoError(w, err)
	}
	require.NoError(w, w.take(w.ctx, 0))
	require.NoError(w, w.take(w.ctx, 1))
	const indexName = "model.safetensors.index.json"
	index, err := os.ReadFile(filepath.Join(w.dir, indexName))
	require.NoError(w, err)
	files, err := os.ReadDir(w.dir)
	require.NoError(w, err)
	for _, f := range files {
		assert.True(w, f.Name() == indexName || strings.Contains(string(index), f.Name()), "%s was left behind", f.Name())
	}
}
