//go:build !purego

package vector

// Every arm64 processor has NEON.
const hasLoops = true
