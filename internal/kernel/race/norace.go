//go:build !race

package race

// Enabled says whether the race detector is on.
const Enabled = false

// Read reports that s is read.
func Read[T any]([]T) {}

// Write reports that s is written.
func Write[T any]([]T) {}
