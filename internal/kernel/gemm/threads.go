package gemm

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/cores"
)

// threadWork is the least that repays waking a thread, in multiply-adds times the
// bytes of an element: about 100 µs.
const threadWork = 16 << 20

// busyThreads counts the threads in all large products of the process, so that
// products which run side by side, as goroutine ranks' do, share the cores.
var busyThreads atomic.Int64

// claimThreads returns how many threads a product may use, the caller's included.
// It is 0 for one that is too small to count.
func claimThreads(work float64) int {
	if work < 2*threadWork {
		return 0
	}
	limit := cores.Threads()
	wanted := int64(min(work/threadWork, float64(limit)))
	excess := min(max(0, busyThreads.Add(wanted)-int64(limit)), wanted-1)
	busyThreads.Add(-excess)
	return int(wanted - excess)
}

func releaseThreads(n int) {
	if n > 0 {
		busyThreads.Add(-int64(n))
	}
}

// workspace is one thread's memory. The caller's also holds what its helpers share.
type workspace[F Float] struct {
	a, b buffer[F]

	shared             product[F]
	partRows, partCols int
	nextPart           atomic.Int64
	helpers            sync.WaitGroup
	help               func() // bound once, so that starting a helper does not allocate
}

var workspaces [2]sync.Pool // for float32 and float64

func getWorkspace[F Float]() *workspace[F] {
	if w, ok := workspaces[sizeOf[F]()/8].Get().(*workspace[F]); ok {
		return w
	}
	w := new(workspace[F])
	w.help = func() {
		defer w.helpers.Done()
		own := getWorkspace[F]()
		w.computeParts(own)
		own.release()
	}
	return w
}

func (w *workspace[F]) release() { workspaces[sizeOf[F]()/8].Put(w) }

// run cuts C into a rectangle for each thread. Threads share no packed operands and
// never wait for each other, and the caller takes over the part of one that is late.
func (p *product[F]) run(threads int) {
	w := getWorkspace[F]()
	if threads <= 1 {
		p.serial(w)
		w.release()
		return
	}
	w.shared = *p
	w.partRows, w.partCols = p.partition(threads)
	w.nextPart.Store(0)
	for range min(threads, ceilDiv(p.c.Rows, w.partRows)*ceilDiv(p.c.Cols, w.partCols)) - 1 {
		w.helpers.Add(1)
		go w.help()
	}
	w.computeParts(w)
	w.helpers.Wait()
	w.shared = product[F]{} // the pool must not keep the operands alive
	w.release()
}

// partition returns the shape of the part that takes least time, among those of
// which threads cover C.
func (p *product[F]) partition(threads int) (rows, cols int) {
	// What a thread pays for each row of A and column of B that it fetches, in multiply-adds.
	const rowCost, colCost = 8, 16
	least := math.MaxInt
	for down := 1; down <= threads; down++ {
		r := roundUp(ceilDiv(p.c.Rows, down), tileRows)
		c := roundUp(ceilDiv(p.c.Cols, threads/down), p.tileCols)
		if cost := r*c + rowCost*r + colCost*c; cost < least {
			least, rows, cols = cost, r, c
		}
	}
	return rows, cols
}

// computeParts takes parts of the shared product until none is left.
func (w *workspace[F]) computeParts(own *workspace[F]) {
	whole := &w.shared
	across := ceilDiv(whole.c.Cols, w.partCols)
	for {
		index := int(w.nextPart.Add(1) - 1)
		i, j := index/across*w.partRows, index%across*w.partCols
		if i >= whole.c.Rows {
			return
		}
		rows, cols, depth := min(w.partRows, whole.c.Rows-i), min(w.partCols, whole.c.Cols-j), whole.a.Cols
		part := *whole
		part.a, part.b, part.c = whole.a.slice(i, 0, rows, depth), whole.b.slice(0, j, depth, cols), whole.c.slice(i, j, rows, cols)
		part.serial(own)
	}
}
