//go:build (amd64 || arm64) && !purego

package callsite

// Record makes s the stack of its caller. The walk starts at Record's own frame.
//
//go:noinline
func (s *Site) Record() { walk(&s[0], len(s)) }

// walk follows the frame pointers, and stores up to n return addresses, with a zero
// behind them if there is room. It stays within the goroutine's stack, as the frames
// of C code that has called Go may have no frame pointers.
//
//go:noescape
func walk(addresses *uintptr, n int)
