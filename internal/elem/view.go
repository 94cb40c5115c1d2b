package elem

import (
	"reflect"
	"unsafe"
)

// header is the representation of a slice.
type header struct {
	data             unsafe.Pointer
	length, capacity int
}

// Bytes returns the memory of s. T must hold no pointers.
func Bytes[T any](s []T) []byte {
	var zero T
	n := len(s) * int(unsafe.Sizeof(zero))
	// unsafe.Slice would check what is true of any slice, on every call's path.
	return *(*[]byte)(unsafe.Pointer(&header{unsafe.Pointer(unsafe.SliceData(s)), n, n}))
}

// Slice is the inverse of Bytes. b must be aligned for T.
func Slice[T any](b []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(zero)))
}

// Distance returns how many bytes after the start of a the slice b starts, and
// whether the two share any memory.
func Distance(a, b []byte) (offset int, overlap bool) {
	offset = int(uintptr(unsafe.Pointer(unsafe.SliceData(b))) - uintptr(unsafe.Pointer(unsafe.SliceData(a))))
	return offset, len(a) > 0 && len(b) > 0 && offset < len(a) && -offset < len(b)
}

// Memory returns the n bytes at v, which is addressable or a slice. They must hold no pointers
// if they are to be written.
func Memory(v reflect.Value, n int) []byte {
	if v.Kind() != reflect.Slice {
		v = v.Addr()
	}
	return unsafe.Slice((*byte)(v.UnsafePointer()), n)
}
