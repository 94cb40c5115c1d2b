// Package lbcomm arranges a job's ranks into trainers, as LBANN's lbann_comm
// does, and has the collectives and messages on single values.
//
// A [Manager] holds the communicators. With W ranks in trainers of T, world rank
// w is rank w mod T of trainer w/T:
//
//	World         all ranks
//	Trainer       my trainer, or my side of it after SplitTrainerGrid
//	InterTrainer  the ranks that have my place in their trainers, in trainer order
//	Node          the ranks of my node, in world order
//
// Any verb works on any of them: this package's move one value, engine's a
// slice, matrix's a matrix. A message to (trainer, rank) goes on World, to
// [Manager.WorldRank].
//
// # Splits
//
// A split is a collective, and all its ranks pass the same arguments. If they do
// not, or an argument is out of range, all get the same [engine.ErrInvalid], and
// nothing changes or fails. Communicators and grids from before a split stay
// valid until they are closed, at the latest by [Manager.Close]; those that the
// program has dropped are freed by the garbage collector. A split that is
// cancelled or loses a rank fails the communicator that it was splitting.
//
// # Values
//
// [Broadcast], [Gather], [AllGather], [Scatter], [AllReduceFunc], [Send] and [Recv]
// carry numbers, bools, strings, arrays, slices, maps, structs and pointers, nested in
// any way. Receivers get a deep copy, in which nil and empty remain distinct and two
// pointers to one variable become two variables. An empty interface may hold nil, a
// built-in number, bool or string, a slice of those, []any or map[string]any. A type
// with MarshalBinary or GobEncode and its inverse is encoded by those methods. A
// struct with unexported fields may also use MarshalText or MarshalJSON. A method that
// a struct may have inherited from an embedded field is not used, since it would leave
// out the struct's other fields.
// A matrix.Dense on the host has such methods, so a value may hold matrices.
//
// What would lose data is [engine.ErrInvalid], naming the field: other unexported
// fields, funcs, channels, other interfaces, and cycles. So is a value of more
// than 1 GiB or 10,000 levels. Ranks whose types differ in name or in structure get
// [engine.ErrMismatch]. Either fails the communicator, as in package engine, and so
// does a marshaler that panics. A call's deadline covers encoding and decoding.
// A Send or Recv that fails before it has sent or matched anything fails only itself.
//
// The counters count a number as its size, a string or slice as 8 bytes plus its
// elements, and a struct as the sum of its fields. AllReduceFunc counts the rank's
// value as sent, and the result as received from each other rank.
package lbcomm
