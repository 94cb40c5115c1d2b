// Package pipeline runs a model whose layers are divided among ranks, called stages.
//
// A run cuts a batch into micro-batches, so that the stages work at the same time. Each
// stage has a forward and a backward [Pass]. A [Pipeline] calls them in the order of a
// [Schedule], and meanwhile moves activations to the next stage and their gradients to the
// previous one. It knows nothing of weights or losses: the first stage reads the data, the
// last computes the loss, and each adds up the gradients of its own weights.
//
// A stage may have several ranks, for tensor or data parallelism. Their passes may make
// collective calls, since ranks of one stage that have as many micro-batches take them in
// the same order.
//
// # Failure
//
// A run ends on all ranks together. If a pass returns an error or panics, a context ends or
// a rank is lost, all ranks get an [engine.OpError] that blames the first cause, and so do
// all later runs. A panic also continues on its own rank. A run that is refused for its
// arguments calls no pass, and leaves the Pipeline usable.
package pipeline
