// Package cache holds what the data path knows about the processor's caches: how
// to copy past them, how to ask for lines early, and whether another core's
// is close enough to use.
package cache

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

const (
	line = 64
	// ProbeSize is the bytes that Distant needs: part of one page, so one address translation.
	ProbeSize = 2 << 10
)

type page [ProbeSize / line]struct {
	first atomic.Uint32
	_     [line - 4]byte
}

var (
	blank [ProbeSize]byte
	// zero makes each address depend on the word before, where a constant would be
	// folded and let the processor overlap the misses.
	zero uint32
)

// Distant reports whether the cache that holds b is about as far as memory, or
// further. That is so for another socket's, or another chiplet's. b is aligned to a
// cache line, was last read by another core, and is overwritten. One answer can be
// wrong, as it compares two timings of about a microsecond.
func Distant(b []byte) bool {
	if !streams {
		return false
	}
	p := (*page)(unsafe.Pointer((*[ProbeSize]byte)(b)))
	fromReader := p.take()
	Stream(b, blank[:]) // leaves the lines in no cache
	return 8*fromReader > 7*p.take()
}

// take times the writing of some lines, one after another, in an order that no
// prefetcher follows.
func (p *page) take() time.Duration {
	last := p[0].first.Swap(0)
	start := trace.Now()
	for _, i := range [...]uint32{22, 6, 30, 14, 26, 2, 18, 10} {
		last = p[i+last&zero].first.Swap(0)
	}
	return trace.Now() - start
}
