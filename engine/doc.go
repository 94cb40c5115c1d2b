// Package engine is communicators, and collectives and messages on slices.
//
// Init joins the job that a launcher started, and RunLocal runs one whose ranks
// are goroutines. Ranks of one node exchange data through shared memory, and
// others over TCP.
//
// # Order
//
// Ranks start a communicator's collectives in the same order, blocking or not;
// goroutines that cannot agree on an order each use a Dup. Communicators advance
// independently of each other, and requests advance while the caller computes. A
// Comm is safe for concurrent use. Messages between two ranks with one tag
// arrive in order. Send may block until its message is received.
//
// The first request of a process raises GOMAXPROCS by one, so that the goroutine
// which advances requests can run beside those that compute.
//
// # Buffers
//
// dst comes first, as in copy. Lengths must fit exactly, except that the blocks
// of a V form need only lie inside their buffer, and a receive may have room to
// spare. What only the root needs is ignored elsewhere, and may be nil. dst and
// src may overlap: where each function calls that "in place" it costs nothing,
// and otherwise a copy of src. A buffer is the library's until its call or
// request has ended, and never after. After an error its content is undefined.
//
// # Numbers
//
// All ranks get the same bits, except in a scan, and so does a rerun on the same node
// layout. With Config.Reproducible, a sum equals the plain loop over ranks 0…n−1.
// 16-bit floats accumulate in float32 and round once.
//
// # Failure
//
// Success means that this rank's output is right. Every error is an *OpError.
// A mismatch between ranks, an invalid, cancelled or timed-out collective, an
// abort or a lost rank fails the communicator on all its ranks; a rank that only
// sent may learn of it at a later call. Other communicators go on, and Shrink
// makes a new one of the living ranks. An invalid Send, Recv or Probe, and one
// that ends before any other rank knows of it, fail only themselves.
package engine
