//go:build mpi

package mpi

// SetMaxBytes lets small buffers take the paths of those beyond a C int.
func SetMaxBytes(n int) { maxBytes = n }
