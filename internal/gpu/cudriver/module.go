package cudriver

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
)

func (c *context) LoadModule(ptx string) (m driver.Module, err error) {
	const errorLog, errorLogSize = 5, 6
	jit := new(struct {
		options [2]int32
		values  struct {
			log  *byte
			size uintptr
		}
		log [2048]byte
	})
	jit.options = [...]int32{errorLog, errorLogSize}
	jit.values.log, jit.values.size = &jit.log[0], uintptr(len(jit.log)-1)
	err = c.call("cuModuleLoadDataEx", cu.moduleLoad, uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(dynlib.Terminated(ptx))),
		uintptr(len(jit.options)), uintptr(unsafe.Pointer(&jit.options)), uintptr(unsafe.Pointer(&jit.values)))
	if log := dynlib.String(&jit.log[0]); err != nil && log != "" {
		err = fmt.Errorf("%w: %s", err, log)
	}
	return m, err
}

func (c *context) CloseModule(m driver.Module) error {
	return c.call("cuModuleUnload", cu.moduleUnload, uintptr(m))
}

func (c *context) Function(m driver.Module, name string) (f driver.Function, err error) {
	err = c.call("cuModuleGetFunction", cu.moduleGetFunction, uintptr(unsafe.Pointer(&f)), uintptr(m), uintptr(unsafe.Pointer(dynlib.Terminated(name))))
	if err != nil {
		return 0, err
	}
	return f, c.allowSharedMemory(f)
}

// allowSharedMemory lifts the limit of 48 KiB that a kernel has unless it opts in.
func (c *context) allowSharedMemory(f driver.Function) error {
	const maxSharedOptIn, staticSharedBytes, maxDynamicSharedBytes = 97, 1, 8
	var limit, static int32
	err := cmp.Or(
		c.call("cuDeviceGetAttribute", cu.deviceGetAttribute, uintptr(unsafe.Pointer(&limit)), maxSharedOptIn, uintptr(c.device)),
		c.call("cuFuncGetAttribute", cu.funcGetAttribute, uintptr(unsafe.Pointer(&static)), staticSharedBytes, uintptr(f)))
	if err != nil {
		return err
	}
	return c.call("cuFuncSetAttribute", cu.funcSetAttribute, uintptr(f), maxDynamicSharedBytes, uintptr(limit-static))
}

func (c *context) ParamSizes(f driver.Function) (sizes []int, known bool) {
	if cu.funcGetParamInfo == 0 {
		return nil, false
	}
	// No function counts the parameters, but this one refuses an index past the last.
	var offset, size int
	for c.call("cuFuncGetParamInfo", cu.funcGetParamInfo,
		uintptr(f), uintptr(len(sizes)), uintptr(unsafe.Pointer(&offset)), uintptr(unsafe.Pointer(&size))) == nil {
		sizes = append(sizes, size)
	}
	return sizes, true
}

// launchExtra is the list that cuLaunchKernel takes as extra, and the size that it points to.
type launchExtra struct {
	bufferKey uintptr
	buffer    *byte
	sizeKey   uintptr
	sizeAt    *int
	end       uintptr
	size      int
}

func (c *context) Launch(f driver.Function, g driver.Geometry, params []byte, s driver.Stream) error {
	var extra *launchExtra
	if len(params) > 0 {
		extra = &launchExtra{bufferKey: 1, buffer: &params[0], sizeKey: 2, size: len(params)}
		extra.sizeAt = &extra.size
	}
	return c.call("cuLaunchKernel", cu.launch, uintptr(f),
		uintptr(g.Grid[0]), uintptr(g.Grid[1]), uintptr(g.Grid[2]), uintptr(g.Block[0]), uintptr(g.Block[1]), uintptr(g.Block[2]),
		uintptr(g.SharedBytes), uintptr(s), 0, uintptr(unsafe.Pointer(extra)))
}
