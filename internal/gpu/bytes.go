package gpu

import "unsafe"

// BytesOf returns the memory of *v, which holds no pointers.
func BytesOf[T any](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}
