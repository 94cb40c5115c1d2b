//go:build !linux

package cores

import "runtime"

// Find returns no cores: only Linux binds ranks.
func Find() Machine { return nil }

// Bound calls start.
func Bound(_ []int, start func() error) error { return start() }

// Unbound returns how many hardware threads the process can use.
func Unbound() int { return runtime.NumCPU() }
