package lbcomm

import "golang.org/x/sys/unix"

// affinity tells which hardware threads this process may use. It is nil if unknown.
func affinity() func(cpu int) bool {
	var mask unix.CPUSet
	if unix.SchedGetaffinity(0, &mask) != nil {
		return nil
	}
	return mask.IsSet
}
