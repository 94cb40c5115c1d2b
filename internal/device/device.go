// Package device says where a matrix's memory lives. Package matrix is written
// once against [Space]; [Host] implements it for Go's heap, and the GPU runtime for a
// stream, so that matrices work without any GPU code in the program.
package device

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Space is a kind of memory and a queue of work on it: on a device, one stream.
//
// Unless a method says that it waits, it may return once its work is queued;
// work takes effect in the order queued, after whatever the user has put on the
// stream. Callers have checked shapes and bounds. Spaces are compared with ==,
// and are safe for concurrent use.
type Space interface {
	// Alloc returns n > 0 bytes of undefined content, aligned for any element.
	// Temporaries come from it in most calls and then go to Run, so it
	// should reuse what Free was given, and return memory that peers can map.
	Alloc(n int) (Memory, error)

	// Free gives back all of one Alloc, once the work queued so far is done with
	// it. It does not wait, and works on a stream that has failed or closed.
	Free(m Memory) error

	// Zero clears m, which is not empty.
	Zero(m Memory) error

	// Copy sets dst to src. They have one shape, any steps, at least one element, and
	// none in common. If their types differ, both are real floats, and each element is
	// rounded once, to nearest.
	Copy(dst, src View) error

	// CopyNest is Copy for the elements of a nest, whose two sides have one type.
	CopyNest(n Nest) error

	// Apply sets each element of dst to f of the same elements of a and b. The views have
	// one shape and are not empty, and their type is Float32 or Float64; one that f does
	// not use is the zero View. dst may be exactly a or b. A step of b may be 0.
	Apply(f Formula, dst, a, b View) error

	// ScaleAll sets each dst[i] to alpha·src[i], or to zeros without reading src if alpha
	// is 0. A device does many in one launch. The two have one shape, are row-major and
	// not empty, and are the same or apart. All pairs have the same types: Float32 or
	// Float64 on both sides, or BFloat16 on one. A product is rounded to float32 before
	// it becomes a BFloat16. A BFloat16 src needs an alpha of 1. The slices may be reused at once.
	ScaleAll(dst []View, alpha float64, src []View) error

	Updater
	Solver

	// Dot returns the sum, in float64, of the products of a's and b's corresponding elements.
	// The views are row-major, not empty, and of one shape and type: Float32 or Float64. It waits as Download does.
	Dot(ctx context.Context, a, b View) (float64, error)

	// Gemm computes a product.
	Gemm(p Product) error

	// Fold combines the two or more rows of a packed view, in order, into the first, as an
	// allreduce combines ranks. op is not Avg.
	Fold(op elem.Op, terms View) error

	// Reduce fills partials with a partial result for each column of src, which is row-major or
	// the transpose of such a view, and has columns but perhaps no rows. The bits depend on
	// src's shape and on which of the two it is, and not otherwise on its steps.
	Reduce(r Reduction, partials Memory, src View) error

	// Average sets the one row of dst to the averages whose partial results are in sums,
	// which it may overwrite.
	Average(r Reduction, dst View, sums Memory) error

	// Upload copies len(src) > 0 bytes from the host. src may be reused at once.
	Upload(dst Memory, src []byte) error

	// Download copies len(dst) > 0 bytes to the host and waits for them. It fails
	// if earlier work has, and does not touch dst after it has returned.
	Download(ctx context.Context, dst []byte, src Memory) error

	// Run makes one communication call, as cuda.AllReduce and its kin do: it is
	// validated, counted unless Uncounted, and has all of its Spec as its signature.
	// On a device it takes its place in c's order and in the queue at once,
	// and fills status, which may be nil, before the queue passes it.
	//
	// The verbs are Send, Recv, Broadcast, Reduce (in place), AllReduce, GatherV
	// (Recv is set at the root only), AllGatherV, and AllToAllV (Sparse, with send
	// blocks that may coincide), and in place, ReduceScatter, ReduceScatterV and
	// AllGather. Buffers may be empty.
	Run(ctx context.Context, c *comm.Comm, what Call, status *call.Status) error

	// Fork returns a second queue on the same memory, whose work follows what has
	// been queued here so far. Each non-blocking call and each message runs on
	// one, so forks should be pooled, must advance independently, and must not
	// wait in any method but Download and Join. What a fork allocates, it frees.
	Fork() (Fork, error)

	// Overlap runs two pieces of work at the same time, each on the queue that it is given.
	// Both follow the work that has been queued here, and later work follows both. What
	// each allocates, it frees. communicate runs on the calling goroutine.
	Overlap(compute, communicate func(Space) error) error

	// SharesMemory reports whether this queue's work can use the memory of other.
	SharesMemory(other Space) bool

	// Wait makes later work here follow what has been queued so far on other, which
	// shares this queue's memory.
	Wait(other Space) error

	// Skipped returns how many pieces of work have ever been left out because earlier
	// work had failed, and why the last was.
	Skipped() (count int, cause error)

	// Dismiss lets the queue work again after a failure that it has taken on from a fork,
	// and that the fork's Join has returned. It waits until the work queued so far has been
	// skipped, and reports whether the failure was still pending.
	Dismiss(failure error) (pending bool)

	// Open returns a context that ends when the queue begins to close.
	Open() context.Context
}

// Fork is a Space that lives for one call.
type Fork interface {
	Space
	// Join waits for the fork's work, reports its first failure, and ends the
	// fork. Even if ctx ends first, no work touches memory after Join returns.
	Join(ctx context.Context) error
}
