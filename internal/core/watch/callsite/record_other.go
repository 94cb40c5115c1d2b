//go:build !(amd64 || arm64) || purego

package callsite

import "runtime"

// Record makes s the stack of its caller.
func (s *Site) Record() { clear(s[runtime.Callers(1, s[:]):]) }
