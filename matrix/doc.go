// Package matrix holds local and distributed matrices, and moves them between ranks.
//
// A [Dense] is a row-major matrix on one rank, and may share its memory with a
// gonum matrix. A [Dist] is dealt over a process grid by a [Layout]. Either may be
// empty, and either lives on the host or on the device of a [Stream].
//
// # Collectives and messages
//
// [AllReduce], [Broadcast], [Reduce], [Gather], [Send] and [Recv] act on local
// parts, on the communicator that they are given and under the rules of package
// engine. Ranks that disagree on a shape get [engine.ErrMismatch]. Strides may
// differ between ranks, and the padding of a view is never read or written.
//
// # Calls on grids
//
// [Redistribute], [Transpose], [Contract], [Gemm], [ReduceRows], [ReduceCols], [Norm]
// and [Collect] use private communicators of their operands' grids. The members of
// those grids make the call, and calls that share a grid come in the same order on
// all ranks. Other ranks may stay away; if they call, nothing happens. After a call
// has failed, make new grids.
//
// # Local arithmetic
//
// [LocalGemm], [AddScaled], [MulElem], [DivElem], [Scale] and [Convert] work on
// local parts, on the host or on a device, and never communicate. A [Precision]
// lets a product use a GPU's tensor cores.
//
// # Ownership
//
// A matrix belongs to the library until the call or request that uses it has
// ended, and after an error its content is undefined. Calls that only read a
// matrix may run at the same time.
//
// # Devices
//
// A blocking call on device matrices is ordered on their stream, as the calls of
// engine/cuda are: it may return before it has run, its context must live until
// then, and the stream's Sync reports its failure. A non-blocking call follows
// what is on the stream but does not hold it up, and its request ends when the
// result is in memory. The operands of a call other than [Copy] share one stream,
// and all ranks use device memory or none does.
package matrix
