// Package cuda runs most verbs of package engine on the memory of NVIDIA GPUs. It
// needs no C compiler: the driver is loaded at run time, on Linux. Elsewhere, and
// without a GPU, [Count], [Open] and [OpenFor] return [ErrUnavailable].
//
// # Order
//
// A call takes its place in its communicator's order and in its [Stream] at once,
// and returns without waiting for the GPU or for other ranks. It sees what was put
// on the stream before it, and what is put there afterwards sees its result. It
// ends when the stream passes it, and [Stream.Sync] reports its failure. Its
// context must last until then. An argument that is plainly wrong is reported
// by the call itself.
//
// From a failure until Sync has reported it, buffers may hold undefined data. So the
// stream's kernels and copies do not run meanwhile, and its collectives and sends fail.
//
// Three kinds of call wait. [Upload] and [Download] wait for their stream. [Recv] and
// [SendRecv] wait until a message has matched, but not for its data. And calls on
// a stream that other libraries use, which is one from [Device.WrapStream] or
// one whose [Stream.Handle] was taken, wait until they have ended.
//
// # Routes
//
// Among ranks on one GPU, goroutines or processes, the lowest launches one kernel
// for all. This is the only case in which a rank writes another's buffers, and it
// never does so after their call has ended. The GPUs of a node read each other's
// memory where the driver allows peer access. All other data goes in chunks through
// pinned host memory.
//
// On these routes nothing on the GPU waits for another rank, so a lost rank
// cannot wedge it. Package nccl replaces them.
//
// The number rules are those of package engine. Only which NaN a reduction gives
// may differ from the CPU's.
//
// Everything here is safe for concurrent use.
package cuda
