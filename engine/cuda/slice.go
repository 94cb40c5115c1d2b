package cuda

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/runtime"
)

// Slice is a run of elements in device memory. The zero Slice is empty, and
// stands where engine takes nil.
type Slice[T engine.Number] struct{ memory runtime.Extent }

// extent gives even the zero Slice its type.
func (s Slice[T]) extent() runtime.Extent {
	s.memory.Type = elem.TypeOf[T]()
	return s.memory
}

// Alloc returns n zeroed elements. They last until Free or the Device's Close.
func Alloc[T engine.Number](d *Device, n int) (Slice[T], error) {
	e, err := d.internal().Alloc(elem.TypeOf[T](), n)
	return Slice[T]{e}, failed("Alloc", err)
}

// Wrap returns a Slice for n elements of another library's memory on d, which
// must outlast the work on them. Each use checks that they are still allocated.
func Wrap[T engine.Number](d *Device, ptr uintptr, n int) Slice[T] {
	return Slice[T]{d.internal().Wrap(driver.Ptr(ptr), elem.TypeOf[T](), n)}
}

// Len returns the number of elements.
func (s Slice[T]) Len() int { return s.memory.Len }

// Ptr returns the device address of the first element.
func (s Slice[T]) Ptr() uintptr { return uintptr(s.memory.Ptr) }

// Slice returns the elements from i up to j. It panics if they are out of range.
func (s Slice[T]) Slice(i, j int) Slice[T] {
	if i < 0 || j < i || j > s.Len() {
		panic(fmt.Sprintf("cuda: slice bounds [%d:%d] out of range with length %d", i, j, s.Len()))
	}
	s.memory.Ptr += driver.Ptr(i * elem.TypeOf[T]().Size())
	s.memory.Len = j - i
	return s
}

// Free frees all that Alloc returned, through a Slice that starts where that one
// did. It does not wait. Work that is already on a Stream still completes, and the GPU
// gets the memory back after that; later use is an error.
func (s Slice[T]) Free() error { return failed("Free", s.memory.Free()) }

// Upload copies src, which is as long as dst, to the device. It waits for s, and
// for the copy.
func Upload[T engine.Number](dst Slice[T], src []T, s *Stream) error {
	return failed("Upload", s.internal().Upload(dst.extent(), elem.Bytes(src)))
}

// Download copies src, which is as long as dst, to the host. It waits for s, and
// for the copy. If a call on s has failed, it returns what Sync would.
func Download[T engine.Number](dst []T, src Slice[T], s *Stream) error {
	return failed("Download", s.internal().Download(context.Background(), elem.Bytes(dst), src.extent()))
}

// Copy puts a copy within the device on s. The Slices are equally long, and the
// same or apart.
func Copy[T engine.Number](dst, src Slice[T], s *Stream) error {
	return failed("Copy", s.internal().Copy(dst.extent(), src.extent()))
}
