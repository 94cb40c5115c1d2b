//go:build !amd64 || purego || race

package cache

const streams = false

// Stream is copy where there is no other way, or the race detector must see it.
func Stream(dst, src []byte) { copy(dst, src) }

// Claim is a hint, and none is given here.
func Claim([]byte) {}

// Fetch is a hint, and none is given here.
func Fetch([]byte) {}
