package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/dist"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Dist is a matrix dealt over a grid. Its methods are local.
type Dist[T engine.Number] struct {
	grid       *grid.Grid
	layout     Layout
	rows, cols int
	mine       dist.Share

	local Dense[T]
	// store is the memory that d has allocated, if any; local lies at its start.
	store *Dense[T]
}

// NewDist returns this rank's part of a rows×cols matrix of zeros, on the host.
func NewDist[T engine.Number](g *grid.Grid, rows, cols int, l Layout) (*Dist[T], error) {
	return NewDistOn[T](nil, g, rows, cols, l)
}

// NewDistOn is [NewDist] on the device of s. Release the matrix with Free.
func NewDistOn[T engine.Number](s Stream, g *grid.Grid, rows, cols int, l Layout) (*Dist[T], error) {
	d, err := unallocated[T](g, rows, cols, l)
	if err == nil {
		err = d.allocate(s)
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

// WrapDist returns a distributed matrix whose local part shares the memory of
// local, on the host or a device. That must have the shape of this rank's part.
func WrapDist[T engine.Number](g *grid.Grid, rows, cols int, l Layout, local *Dense[T]) (*Dist[T], error) {
	d, err := unallocated[T](g, rows, cols, l)
	if err != nil {
		return nil, err
	}
	if _, err := locate(local); err != nil {
		return nil, invalid("matrix", err)
	}
	if r, c := d.mine.Dims(d.rows, d.cols); r != local.rows || c != local.cols {
		return nil, invalid("matrix", fmt.Errorf("the local part is %d×%d; of a %v matrix, this rank holds %d×%d",
			local.rows, local.cols, d.whole(), r, c))
	}
	d.local = *local.Slice(0, local.rows, 0, local.cols)
	return d, nil
}

func unallocated[T engine.Number](g *grid.Grid, rows, cols int, l Layout) (*Dist[T], error) {
	mine, err := shareOf(g, rows, cols, l)
	if err != nil {
		return nil, err
	}
	return &Dist[T]{grid: g, layout: l, rows: rows, cols: cols, mine: mine}, nil
}

// shareOf returns what this rank holds of a matrix, or why there is no such matrix.
func shareOf(g *grid.Grid, rows, cols int, l Layout) (dist.Share, error) {
	if g == nil || g.Height() == 0 {
		return dist.Share{}, invalid("matrix", errors.New("the grid is nil, or does not come from package grid's constructors"))
	}
	if err := errors.Join(l.internal().Check(), checkSigns(rows, cols)); err != nil {
		return dist.Share{}, invalid("matrix", err)
	}
	return (*dist.Grid)(g).Share(l.internal()), nil
}

// whole describes d, apart from its local part.
func (d *Dist[T]) whole() dist.Matrix {
	return dist.Matrix{Grid: (*dist.Grid)(d.grid), Layout: d.layout.internal(), Rows: d.rows, Cols: d.cols}
}

var errNoGrid = errors.New("a matrix is nil, or does not come from this package's constructors")

// distributed appends to ms the matrices of a call on grids, which must be in one Space. With an
// error it still returns those that have a grid, since their peers must hear of it.
func distributed[T engine.Number](ms []dist.Matrix, ds ...*Dist[T]) (_ []dist.Matrix, space device.Space, err error) {
	for _, d := range ds {
		if d == nil || d.grid == nil {
			err = cmp.Or(err, errNoGrid)
			continue
		}
		local, unusable := locate(d)
		space = cmp.Or(space, local.space)
		if local.space != space {
			unusable = cmp.Or(unusable, errSeveralPlaces)
		}
		m := d.whole()
		m.Local = local.View
		ms, err = append(ms, m), cmp.Or(err, unusable)
	}
	return ms, space, err
}

// allocate gives d a local part of zeros in new memory.
func (d *Dist[T]) allocate(s Stream) (err error) {
	rows, cols := d.mine.Dims(d.rows, d.cols)
	if d.store, err = NewDenseOn[T](s, rows, cols); err == nil {
		d.local = *d.store
	}
	return err
}

// Resize gives d new dimensions, after which it holds zeros; to its present ones,
// it does nothing. It reuses d's memory where that is large enough, so earlier
// views are void. It panics on dimensions that [NewDist] refuses. If a device has
// no room, the calls that use d return that error until it is resized again.
func (d *Dist[T]) Resize(rows, cols int) {
	localRows, localCols := d.mine.Dims(rows, cols)
	if err := errors.Join(checkSigns(rows, cols), checkDims(elem.TypeOf[T](), localRows, localCols)); err != nil {
		panic(invalid("resize", err))
	}
	if _, err := locate(d); err == nil && rows == d.rows && cols == d.cols {
		return
	}
	d.rows, d.cols = rows, cols
	if err := d.reallocate(localRows, localCols); err != nil {
		d.local = Dense[T]{rows: localRows, cols: localCols, stride: localCols, remote: &remote{stream: d.local.Stream()}}
		d.local.remote.unusable.Store(&err)
	}
}

func (d *Dist[T]) reallocate(rows, cols int) error {
	store, err := locate(d.store)
	if err != nil || rows*cols > store.Rows*store.Cols {
		if err := d.Free(); err != nil {
			return err
		}
		return d.allocate(d.local.Stream())
	}
	d.local = *d.store
	d.local.rows, d.local.cols, d.local.stride = rows, cols, cols
	if d.local.remote == nil {
		d.local.data = d.local.data[:rows*cols]
	}
	if rows*cols == 0 {
		return nil
	}
	return store.space.Zero(store.Slice(0, rows*cols*store.Type.Size()))
}

// Free releases d's device memory, as [Dense.Free] does.
func (d *Dist[T]) Free() error {
	if d == nil {
		return nil
	}
	return d.store.Free()
}

// Dims returns the dimensions of the whole matrix.
func (d *Dist[T]) Dims() (rows, cols int) { return d.rows, d.cols }

// Grid returns the grid that d is dealt over.
func (d *Dist[T]) Grid() *grid.Grid { return d.grid }

// Layout returns how d is dealt.
func (d *Dist[T]) Layout() Layout { return d.layout }

// Local returns this rank's elements, in their global order. It may be empty,
// and is 0×0 on a viewer and on all ranks but the root under Circ.
func (d *Dist[T]) Local() *Dense[T] {
	if d == nil {
		return nil
	}
	return &d.local
}

// GlobalRow returns the row of the whole matrix that is row i of the local part.
func (d *Dist[T]) GlobalRow(i int) int { return d.mine.GlobalRow(i) }

// GlobalCol returns the column of the whole matrix that is column j of the local part.
func (d *Dist[T]) GlobalCol(j int) int { return d.mine.GlobalCol(j) }

// LocalRow returns where row i of the whole matrix is in the local part, and
// whether it is there at all.
func (d *Dist[T]) LocalRow(i int) (int, bool) { return d.mine.LocalRow(i, d.rows) }

// LocalCol is LocalRow for column j.
func (d *Dist[T]) LocalCol(j int) (int, bool) { return d.mine.LocalCol(j, d.cols) }

// RedundantComm joins the ranks that hold the same elements as this one, which
// may be no other. It belongs to the grid, and is nil on a viewer.
func (d *Dist[T]) RedundantComm() *engine.Comm {
	return (*engine.Comm)((*dist.Grid)(d.grid).RedundantComm(d.layout.internal()))
}

// Fill sets each local element to f of its row and column in the whole matrix.
func (d *Dist[T]) Fill(f func(i, j int) T) error {
	if f == nil {
		return invalid("fill", errors.New("the function is nil"))
	}
	if _, err := locate(d); err != nil {
		return invalid("fill", err)
	}
	values := &d.local
	if values.remote != nil {
		values = NewDense[T](values.rows, values.cols, nil)
	}
	for i := 0; i < values.rows && values.cols > 0; i++ {
		row := d.GlobalRow(i)
		for j := range values.cols {
			values.data[i*values.stride+j] = f(row, d.GlobalCol(j))
		}
	}
	if values == &d.local {
		return nil
	}
	return Copy(context.Background(), d, values) // an upload does not wait
}
