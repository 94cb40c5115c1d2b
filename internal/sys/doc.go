// Package sys holds the system calls of the data path: anonymous shared memory,
// sockets read and written outside Go's poller, yielding the processor, and early writeback.
// Where the system lacks them, Available is false and constructors fail.
package sys
