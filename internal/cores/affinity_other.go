//go:build !linux

package cores

import "runtime"

// Find returns no cores: only Linux binds ranks.
func Find() Machine { return nil }

// Bound calls start.
func Bound(_ []int, start func() error) error { return start() }

func unboundThreads() int { return runtime.NumCPU() }
