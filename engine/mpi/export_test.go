//go:build mpi

package mpi

import "time"

// SetMaxBytes lets small buffers take the paths of those beyond a C int.
func SetMaxBytes(n int) { maxBytes = n }

// SetGrace shortens the wait for a frozen peer.
func SetGrace(d time.Duration) { grace = d }

// VoteByMessage has ranks vote as if they were on different nodes.
func VoteByMessage() { useBoards = false }
