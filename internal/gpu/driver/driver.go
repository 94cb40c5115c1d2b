// Package driver is what lbcomm needs of a GPU's driver, BLAS and LAPACK, as Go interfaces.
// Package cudriver implements them with NVIDIA's libraries, and package fakegpu in
// host memory.
package driver

import (
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// The failures that callers tell apart.
var (
	ErrUnavailable = errors.New("CUDA is unavailable")
	ErrOutOfMemory = errors.New("out of memory")
)

// Ptr is an address in device memory.
type Ptr uint64

// Stream is the driver's handle of a stream.
type Stream uintptr

// Event is the driver's handle of an event.
type Event uintptr

// Module is the driver's handle of a set of kernels.
type Module uintptr

// Function is the driver's handle of a kernel.
type Function uintptr

// PerThreadStream names a different stream on every thread.
const PerThreadStream Stream = 2

// IPCHandle lets another process map an allocation.
type IPCHandle struct{ Words [8]uint64 }

// Region is an allocation of any library in the process.
type Region struct {
	Base Ptr
	Size int
	// ID is never reused in the process, as addresses are.
	ID uint64
	// Exportable is false for pooled, managed, mapped and host memory.
	Exportable bool
}

// Geometry is the size of a launch.
type Geometry struct {
	Grid, Block [3]int
	SharedBytes int
}

// Gemm is a column-major product, as in BLAS.
type Gemm struct {
	// Operands is the type of A and B: Float64, Float32 or BFloat16. C, and the sums, are
	// Float64 with the first and Float32 with the others.
	Operands       elem.Type
	TF32           bool // lets tensor cores take Float32 operands, which rounds them
	TransA, TransB bool
	M, N, K        int
	Alpha, Beta    float64
	A, B, C        Ptr
	LDA, LDB, LDC  int
}

// Decomposition is work on a symmetric column-major matrix A of order N, of which only the
// lower triangle is read. All elements are Float32 or all Float64.
type Decomposition struct {
	// Eigen replaces A with its eigenvectors, and sets the N elements of B to the eigenvalues
	// in ascending order. Otherwise A's lower triangle becomes that of its inverse, and B, which
	// is an identity matrix without padding, is overwritten.
	Eigen   bool
	Type    elem.Type
	N, LDA  int
	A, B    Ptr
	Work    Ptr
	WorkLen int // in elements
	Info    Ptr // an int32 that is set as by LAPACK's syevd or potrf
}

// Tuning is the sizes that suit a kind of GPU. They are equal on all ranks of a job.
type Tuning struct {
	// ChunkBytes is the most that a staged call moves each way in one round.
	ChunkBytes int
	// ScratchBytes is the most temporary memory that a reduction takes.
	ScratchBytes int
	// KernelTime is far more than one of lbcomm's kernels takes, once it has started.
	KernelTime time.Duration
}

// Driver is the GPUs that a process sees.
type Driver interface {
	Count() (int, error)
	// Open retains the primary context of a GPU, which the CUDA runtime and the
	// libraries built on it share.
	Open(ordinal int) (Context, error)
}

// Context is one GPU. Its methods are safe for concurrent use on any thread.
// Those that take a Stream only queue their work.
type Context interface {
	Name() string
	UUID() uuid.UUID
	// AddressSpace is equal for the contexts of one process.
	AddressSpace() uuid.UUID
	Tuning() Tuning
	Memory() (free, total int, err error)
	// Do runs f on one thread, on which the context is current. Like all methods, it
	// does not disturb a graph that another library is capturing.
	Do(f func() error) error
	Close() error

	Alloc(bytes int) (Ptr, error)
	// Free takes memory that no work uses and no other process has mapped. It may wait
	// for all the work on the GPU.
	Free(base Ptr) error
	// Describe returns the allocation around so many bytes at p. It fails unless all
	// are this GPU's to use.
	Describe(p Ptr, bytes int) (Region, error)
	Export(base Ptr) (IPCHandle, error)
	Import(h IPCHandle) (Ptr, error)
	Unimport(base Ptr) error
	AllocPinned(bytes int) ([]byte, error)
	FreePinned(b []byte) error
	// PinnedAddress returns where kernels find what AllocPinned returned.
	PinnedAddress(b []byte) Ptr
	// Register pins host memory from outside Go's heap, until Unregister.
	Register(b []byte) error
	Unregister(b []byte) error

	// CheckPeer says why kernels here cannot read another GPU's memory, if they cannot.
	CheckPeer(gpu uuid.UUID) error
	// EnablePeer lets them read the exportable memory that this process has on that GPU.
	// Import does the same for another process's.
	EnablePeer(gpu uuid.UUID) error

	NewStream() (Stream, error)
	// NewPriorityStream returns a stream whose kernels go ahead of other streams'.
	NewPriorityStream() (Stream, error)
	// CheckStream fails if another library's stream belongs to another context.
	CheckStream(s Stream) error
	// Capturing reports whether work on s goes into a graph. Waiting for s, or asking
	// whether it is done, would then destroy that graph.
	Capturing(s Stream) (bool, error)
	StreamDone(s Stream) (bool, error)
	CloseStream(s Stream) error
	NewEvent() (Event, error)
	Record(e Event, s Stream) error
	EventDone(e Event) (bool, error)
	// WaitEvent holds s's later work until what e has recorded so far is done.
	WaitEvent(s Stream, e Event) error
	CloseEvent(e Event) error

	// Upload and Download may use their host memory until s has passed them.
	Upload(dst Ptr, src []byte, s Stream) error
	Download(dst []byte, src Ptr, s Stream) error
	Copy(dst, src Ptr, bytes int, s Stream) error
	Zero(dst Ptr, bytes int, s Stream) error

	LoadModule(ptx string) (Module, error)
	// CloseModule takes a module whose kernels have ended.
	CloseModule(m Module) error
	// Function allows the kernel as much shared memory as the GPU has.
	Function(m Module, name string) (Function, error)
	// ParamSizes returns the bytes in each of f's parameters, if the driver tells.
	ParamSizes(f Function) (sizes []int, known bool)
	// Launch takes the parameters as they would lie in a C struct.
	Launch(f Function, g Geometry, params []byte, s Stream) error

	// NewBLAS loads the BLAS if need be, and returns a new handle.
	NewBLAS() (BLAS, error)
	// NewSolver does the same for the LAPACK.
	NewSolver() (Solver, error)
}

// BLAS is a handle of a GPU's BLAS. Its methods are safe for concurrent use.
type BLAS interface {
	// TensorCores reports whether the GPU has them for TF32 and BFloat16. Gemm takes those
	// only if it has.
	TensorCores() bool
	Gemm(g Gemm, s Stream) error
	// Close may wait for all the work on the GPU.
	Close() error
}

// Solver is a handle of a GPU's LAPACK. Its methods are safe for concurrent use.
type Solver interface {
	// Workspace returns the WorkLen that d needs.
	Workspace(d Decomposition) (int, error)
	// Decompose may allocate, and wait for s.
	Decompose(d Decomposition, s Stream) error
	// Close may wait for all the work on the GPU.
	Close() error
}
