package vector

import "unsafe"

// CopyStrided sets dst[i*dstStep] to src[i*srcStep] for each i below n. The steps are
// not negative, and E holds no pointers.
func CopyStrided[E any](dst []E, dstStep int, src []E, srcStep, n int) {
	if n == 0 {
		return
	}
	_, _ = dst[(n-1)*dstStep], src[(n-1)*srcStep]
	if dstStep == 1 && srcStep == 1 {
		copy(dst[:n], src)
		return
	}
	// Unrolled and without bounds checks, this moves an element a cycle. With gaps
	// between the elements, that is as fast as memory delivers their cache lines.
	size := int(unsafe.Sizeof(dst[0]))
	to, from := unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0])
	d, s := dstStep*size, srcStep*size
	for ; n > 4; n -= 4 {
		*(*E)(to) = *(*E)(from)
		*(*E)(unsafe.Add(to, d)) = *(*E)(unsafe.Add(from, s))
		*(*E)(unsafe.Add(to, 2*d)) = *(*E)(unsafe.Add(from, 2*s))
		*(*E)(unsafe.Add(to, 3*d)) = *(*E)(unsafe.Add(from, 3*s))
		to, from = unsafe.Add(to, 4*d), unsafe.Add(from, 4*s)
	}
	for i := range n {
		*(*E)(unsafe.Add(to, i*d)) = *(*E)(unsafe.Add(from, i*s))
	}
}
