//go:build mpi

package libmpi

// #include "shim.h"
import "C"

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"unsafe"
	"weak"
)

// To do RDMA, MPI pins a buffer's pages, and caches that registration by address.
// It learns that the pages have gone by hooking libc's munmap and madvise. Go
// bypasses libc, so the card would move the old pages for the next buffer at that
// address. This file therefore invalidates the cache itself, and no buffer may reach
// MPI but through acquire.
//
// The pages of a live heap object stay, so its registration is invalidated before
// its first use and after its death. So is that of a mapping whose life is reported.
// Any other memory may be unmapped unseen, so it is invalidated before and after each use.

// An object is an allocation on Go's heap that MPI has been given.
type object struct {
	alive     weak.Pointer[byte] // its cleanup may run after another has taken its place
	base, end uintptr            // what has been invalidated during its life
}

var objects = struct {
	sync.Mutex // also guards each object's end
	byBase     map[uintptr]*object
}{byBase: make(map[uintptr]*object)}

// findObject returns the base of the heap object around p, or 0. No public call
// tells heap memory from other, and the runtime has promised to keep this one.
//
//go:linkname findObject runtime.findObject
func findObject(p, refBase, refOffset uintptr) (base, span, index uintptr)

// locate returns b's addresses, and that of the heap object which holds it, or 0.
func locate(b []byte) (start, end, base uintptr) {
	start = uintptr(unsafe.Pointer(&b[0]))
	base, _, _ = findObject(start, 0, 0)
	return start, start + uintptr(len(b)), base
}

// acquire returns the address of b for MPI, which is null only if b is nil. The
// caller calls release when MPI has finished with it.
func acquire(b []byte) *C.char {
	if len(b) > 0 {
		if start, end, base := locate(b); base == 0 {
			invalidateUnlessKept(start, end)
		} else {
			track((*byte)(unsafe.Add(unsafe.Pointer(&b[0]), -int(start-base))), end)
		}
	}
	return (*C.char)(unsafe.Pointer(unsafe.SliceData(b)))
}

func release(buffers ...[]byte) {
	for _, b := range buffers {
		if len(b) == 0 {
			continue
		}
		if start, end, base := locate(b); base == 0 {
			invalidateUnlessKept(start, end)
		}
	}
}

// pageSize divides that of every system.
const pageSize = 4 << 10

// track leaves no registration of a heap object, up to end, that is older than the object.
func track(first *byte, end uintptr) {
	base := uintptr(unsafe.Pointer(first))
	// One live object keeps its page for all on it, so new short buffers are cheap.
	if page := base &^ (pageSize - 1); end <= page+pageSize {
		base, end = page, page+pageSize
	}
	objects.Lock()
	defer objects.Unlock()
	o := objects.byBase[base]
	if o == nil || o.alive.Value() == nil {
		o = &object{weak.Make(first), base, base}
		objects.byBase[base] = o
		runtime.AddCleanup(first, (*object).forget, o)
	}
	if end > o.end {
		invalidate(o.end, end)
		o.end = end
	}
}

// forget lets MPI unpin a dead object's pages.
func (o *object) forget() {
	objects.Lock()
	defer objects.Unlock()
	if objects.byBase[o.base] == o {
		delete(objects.byBase, o.base)
	}
	invalidate(o.base, o.end)
}

type mapping struct{ start, end uintptr }

var kept struct {
	sync.Mutex
	mappings []mapping // by address
}

// keepFrom spares the list the many short buffers, which MPI copies rather than registers.
const keepFrom = 8 << 10

// findKept returns the index of the first mapping that ends after p. The caller holds the lock.
func findKept(p uintptr) int {
	i, _ := slices.BinarySearchFunc(kept.mappings, p+1, func(m mapping, end uintptr) int { return cmp.Compare(m.end, end) })
	return i
}

// Keep lets MPI cache the registration of b, whose pages stay until Drop has been called.
func Keep(b []byte) {
	start, end, base := locate(b)
	if base != 0 || len(b) < keepFrom {
		return
	}
	invalidate(start, end)
	kept.Lock()
	defer kept.Unlock()
	kept.mappings = slices.Insert(kept.mappings, findKept(start), mapping{start, end})
}

// Drop ends the Keep of the buffer that starts with b, if there is one.
func Drop(b []byte) {
	start, _, _ := locate(b)
	kept.Lock()
	defer kept.Unlock()
	if i := findKept(start); i < len(kept.mappings) && kept.mappings[i].start == start {
		invalidate(start, kept.mappings[i].end)
		kept.mappings = slices.Delete(kept.mappings, i, i+1)
	}
}

func invalidateUnlessKept(start, end uintptr) {
	kept.Lock()
	i := findKept(start)
	isKept := i < len(kept.mappings) && kept.mappings[i].start <= start && end <= kept.mappings[i].end
	kept.Unlock()
	if !isKept {
		invalidate(start, end)
	}
}

func invalidate(start, end uintptr) { C.lb_invalidate(C.uintptr_t(start), C.uintptr_t(end)) }
