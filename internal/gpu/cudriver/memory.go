package cudriver

import (
	"fmt"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

func (c *context) Memory() (free, total int, err error) {
	err = c.call("cuMemGetInfo", cu.memGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, total, err
}

func (c *context) Alloc(bytes int) (p driver.Ptr, err error) {
	err = c.call("cuMemAlloc", cu.memAlloc, uintptr(unsafe.Pointer(&p)), uintptr(bytes))
	return p, err
}

func (c *context) Free(base driver.Ptr) error { return c.call("cuMemFree", cu.memFree, uintptr(base)) }

// attributes is what the driver knows of an address. Each answer is of eight bytes at
// most, and little-endian.
type attributes struct{ kind, id, managed, ordinal, exportable, base, size, access uint64 }

func (c *context) attributes(p driver.Ptr) (*attributes, error) {
	const (
		memoryType, bufferID, isManaged, deviceOrdinal   = 2, 7, 8, 9
		isIPCCapable, rangeStart, rangeSize, accessFlags = 10, 11, 12, 16
	)
	q := new(struct {
		attributes
		keys    [8]int32
		answers [8]*uint64
	})
	q.keys = [...]int32{memoryType, bufferID, isManaged, deviceOrdinal, isIPCCapable, rangeStart, rangeSize, accessFlags}
	q.answers = [...]*uint64{&q.kind, &q.id, &q.managed, &q.ordinal, &q.exportable, &q.base, &q.size, &q.access}
	return &q.attributes, c.call("cuPointerGetAttributes", cu.pointerAttribute,
		uintptr(len(q.keys)), uintptr(unsafe.Pointer(&q.keys)), uintptr(unsafe.Pointer(&q.answers)), uintptr(p))
}

func (c *context) Describe(p driver.Ptr, bytes int) (driver.Region, error) {
	const deviceMemory = 2
	a, err := c.attributes(p)
	if err != nil {
		return driver.Region{}, err
	}
	onDevice, ordinal := a.kind == deviceMemory && a.managed == 0, int(int32(a.ordinal))
	region := driver.Region{Base: driver.Ptr(a.base), Size: int(a.size), ID: a.id, Exportable: onDevice && a.exportable != 0}
	switch room := region.Size - int(p-region.Base); {
	case a.kind == 0:
		err = fmt.Errorf("address %#x is not device memory, or has been freed", p)
	case onDevice && ordinal != c.ordinal:
		err = fmt.Errorf("address %#x is on GPU %d, not on GPU %d", p, ordinal, c.ordinal)
	case bytes > room:
		err = fmt.Errorf("%d bytes at %#x overrun their allocation, which has %d from there", bytes, p, room)
	case onDevice && !region.Exportable:
		err = c.checkMapped(p, bytes)
	}
	return region, err
}

// checkMapped is for memory from cuMemMap, such as PyTorch's expandable segments. Its
// allocation is a reserved range of addresses, of which any parts may be mapped.
func (c *context) checkMapped(p driver.Ptr, bytes int) error {
	for at := p; at < p+driver.Ptr(bytes); {
		var base, size driver.Ptr
		a, err := c.attributes(at)
		if err == nil {
			err = c.call("cuMemGetAddressRange", cu.addressRange, uintptr(unsafe.Pointer(&base)), uintptr(unsafe.Pointer(&size)), uintptr(at))
		}
		if err != nil || a.access == 0 || base+size <= at {
			return fmt.Errorf("of %d bytes at %#x, only the first %d are mapped and accessible", bytes, p, at-p)
		}
		at = base + size
	}
	return nil
}

func (c *context) Export(base driver.Ptr) (h driver.IPCHandle, err error) {
	err = c.call("cuIpcGetMemHandle", cu.ipcGet, uintptr(unsafe.Pointer(&h)), uintptr(base))
	return h, err
}

func (c *context) Import(h driver.IPCHandle) (base driver.Ptr, err error) {
	const lazyEnablePeerAccess = 1 // the only value allowed
	err = c.Do(func() error { return check("cuIpcOpenMemHandle", cu.openIPCHandle(&base, h, lazyEnablePeerAccess)) })
	return base, err
}

func (c *context) Unimport(base driver.Ptr) error {
	return c.call("cuIpcCloseMemHandle", cu.ipcClose, uintptr(base))
}

func (c *context) AllocPinned(bytes int) ([]byte, error) {
	var p *byte
	if err := c.call("cuMemHostAlloc", cu.memHostAlloc, uintptr(unsafe.Pointer(&p)), uintptr(bytes), 0); err != nil {
		return nil, err
	}
	return unsafe.Slice(p, bytes), nil
}

func (c *context) FreePinned(b []byte) error {
	return c.call("cuMemFreeHost", cu.memFreeHost, uintptr(unsafe.Pointer(&b[0])))
}

// PinnedAddress relies on unified addressing, which every 64-bit process has.
func (*context) PinnedAddress(b []byte) driver.Ptr { return driver.Ptr(uintptr(unsafe.Pointer(&b[0]))) }

func (c *context) Register(b []byte) error {
	return c.call("cuMemHostRegister", cu.hostRegister, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0)
}

func (c *context) Unregister(b []byte) error {
	return c.call("cuMemHostUnregister", cu.hostUnregister, uintptr(unsafe.Pointer(&b[0])))
}
