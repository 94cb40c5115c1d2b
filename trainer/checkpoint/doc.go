// Package checkpoint saves a job's state, and loads it on any layout and number of ranks.
//
// A checkpoint is a directory in Hugging Face's sharded form: an index, and safetensors files
// in which each matrix lies whole and row-major under its name. PyTorch opens it as it is, and
// [Load] reads what PyTorch has saved. docs/checkpoints.md describes the format.
//
// [Save] and [Load] are collectives. Their ranks must all see the same directory, and together
// hold all of each matrix that they save. Matrices stream through buffers of a few MiB.
//
// [Restore] needs no disk. After [lbcomm.Manager.Heal] it gives the restarted ranks their state
// from the ranks that hold copies of it.
//
// # Errors
//
// All ranks get any rank's error, and the communicator stays usable unless a rank was lost or
// a context ended. A bad entry, and a file that is damaged or does not fit the state, are
// [engine.ErrInvalid]. An error of the file system is [engine.ErrAborted], and matches its
// [syscall.Errno] too. Only a checkpoint that is absent altogether is [fs.ErrNotExist].
package checkpoint
