package gemm

import (
	"github.com/lbcomm/lbcomm/internal/kernel/race"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// Multiply sets c to alpha·a·b + beta·c. The shapes agree, and c is row-major and
// overlaps neither a nor b. It does not read c if beta is 0, nor a and b if alpha is.
func Multiply[F Float](alpha F, a, b Matrix[F], beta F, c Matrix[F]) {
	switch {
	case c.Rows == 0 || c.Cols == 0:
	case alpha == 0 || a.Cols == 0:
		Scale(beta, c)
	default:
		a.report(race.Read)
		b.report(race.Read)
		c.report(race.Write)
		p := product[F]{kernelsOf[F](supported[0]), alpha, beta, a, b, c}
		threads := claimThreads(float64(c.Rows) * float64(c.Cols) * float64(a.Cols*sizeOf[F]()))
		defer releaseThreads(threads)
		p.run(threads)
	}
}

// Scale multiplies the row-major c by beta, and does not read it if beta is 0.
func Scale[F Float](beta F, c Matrix[F]) {
	for i := 0; i < c.Rows && c.Cols > 0 && beta != 1; i++ {
		if beta == 0 {
			clear(c.row(i))
		} else {
			vector.Scale(c.row(i), beta, c.row(i))
		}
	}
}

// product is the arguments of Multiply, none of them empty.
type product[F Float] struct {
	*kernels[F]
	alpha, beta F
	a, b, c     Matrix[F]
}

const (
	// maxDepth bounds a block of the inner dimension. Changing it changes results' bits.
	maxDepth = 256
	// maxPackedRows bounds the rows of a transposed A that are kept packed.
	maxPackedRows = 342 * tileRows
	// packRows is how many of them are packed at a time, just before their first use.
	packRows = 16 * tileRows
	// maxBlockCols bounds the work of one kernel call, and the lines of C that it has open.
	maxBlockCols = 1024
	// A block of B is read where it lies if so few rows of A use it that a copy would not
	// repay, or if it spans so few bytes that it stays in cache as it is.
	directRows  = 2 * tileRows
	directBytes = 128 << 10
)

// LongestSum bounds how many roundings a term meets in a product whose inner dimension is k.
func LongestSum(k int) int { return min(k, maxDepth) + k/maxDepth }

// serial computes the product on the calling goroutine.
func (p *product[F]) serial(w *workspace[F]) {
	m, n, k := p.c.Rows, p.c.Cols, p.a.Cols
	depth := evenBlock(k, maxDepth, 1)
	blockCols := evenBlock(n, min(p.blockBytes/sizeOf[F]()/depth, maxBlockCols)/p.tileCols*p.tileCols, p.tileCols)
	packsA := p.a.ColStep != 1
	blockRows := m
	if packsA && n > blockCols {
		blockRows = evenBlock(m, maxPackedRows, tileRows)
	}

	u := update[F]{kernels: p.kernels, alpha: p.alpha, beta: p.beta}
	for l := 0; l < k; l += depth {
		d := min(depth, k-l)
		for top := 0; top < m; top += blockRows {
			rows := min(blockRows, m-top)
			for j := 0; j < n; j += blockCols {
				cols := min(blockCols, n-j)
				u.setB(p.b.slice(l, j, d, cols), rows, &w.b)
				a, c := p.a.slice(top, l, rows, d), p.c.slice(top, j, rows, cols)
				if packsA {
					u.packingA(a, c, &w.a, j == 0, n > blockCols)
				} else {
					u.readingA(a, c)
				}
			}
		}
		u.beta = 1
	}
}

// update multiplies rows of A by one block of B.
type update[F Float] struct {
	*kernels[F]
	alpha, beta F

	depth          int
	strips         []F // the block's full strips
	bRowStep, next int // within one of them, and from one to the next
	edge           []F // its last columns, packed and padded to whole vectors
}

// setB makes b the block, for the given rows of A.
func (u *update[F]) setB(b Matrix[F], rows int, room *buffer[F]) {
	full := b.Cols - b.Cols%u.tileCols
	u.depth = b.Rows
	if b.ColStep == 1 && (rows <= directRows || len(b.Data)*sizeOf[F]() <= directBytes) {
		u.strips, u.bRowStep, u.next = b.Data, b.RowStep, u.tileCols
		u.edge = room.take(b.Rows * u.tileCols)
		u.pack(u.edge, b.slice(0, full, b.Rows, b.Cols-full), u.tileCols, u.lanes, u.copyB)
		return
	}
	packed := room.take(b.Rows * roundUp(b.Cols, u.lanes))
	u.pack(packed, b, u.tileCols, u.lanes, u.copyB)
	u.strips, u.bRowStep, u.next, u.edge = packed, u.tileCols, b.Rows*u.tileCols, packed[b.Rows*full:]
}

// readingA updates c from a where it lies.
func (u *update[F]) readingA(a, c Matrix[F]) {
	for i := 0; i < c.Rows; i += tileRows {
		u.rowOfTiles(a.Data[i*a.RowStep:], a.RowStep, 1, &c, i)
	}
}

// packingA updates c from a packed copy of a, which it makes if first is set. Unless
// keep is set, each part of the copy overwrites the last, and so stays in cache.
func (u *update[F]) packingA(a, c Matrix[F], room *buffer[F], first, keep bool) {
	held := roundUp(a.Rows, tileRows)
	if !keep {
		held = min(held, packRows)
	}
	packed := room.take(held * u.depth)
	for i := 0; i < c.Rows; i += tileRows {
		strip := packed[i%held*u.depth:]
		if first && i%packRows == 0 {
			u.pack(strip, a.slice(i, 0, min(packRows, a.Rows-i), u.depth).T(), tileRows, tileRows, u.copyA)
		}
		u.rowOfTiles(strip, 1, tileRows, &c, i)
	}
}

// rowOfTiles updates up to tileRows rows of c, from row i on. The scheduler and the
// collector cannot interrupt assembly, but can stop a product in this function's
// prologue, which it passes every few microseconds.
//
//go:noinline
func (u *update[F]) rowOfTiles(a []F, aRowStep, aColStep int, c *Matrix[F], i int) {
	byVectors := u.tiles[min(tileRows, c.Rows-i)-1]
	t := tileRow[F]{
		a: a, aRowStep: aRowStep, aColStep: aColStep,
		b: u.strips, bRowStep: u.bRowStep, bNext: u.next,
		c: c.Data[i*c.RowStep:], cRowStep: c.RowStep,
		depth: u.depth, tiles: c.Cols / u.tileCols, lastLanes: u.lanes,
		alpha: u.alpha, beta: u.beta,
	}
	if t.tiles > 0 {
		byVectors[len(byVectors)-1](t)
	}
	if rest := c.Cols - t.tiles*u.tileCols; rest > 0 {
		vectors := ceilDiv(rest, u.lanes)
		t.b, t.bRowStep, t.c = u.edge, vectors*u.lanes, t.c[c.Cols-rest:]
		t.tiles, t.lastLanes = 1, rest-(vectors-1)*u.lanes
		byVectors[vectors-1](t)
	}
}
