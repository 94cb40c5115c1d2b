//go:build !linux

package cores

// Find returns no cores: only Linux binds ranks.
func Find() Machine { return nil }

// Bound calls start.
func Bound(_ []int, start func() error) error { return start() }
