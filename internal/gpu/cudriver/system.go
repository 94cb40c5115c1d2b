// Package cudriver implements package driver with the CUDA driver API and cuBLAS, which
// it loads at run time.
package cudriver

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
)

// System is the installed driver, which is loaded on first use.
type System struct{}

// cu is the driver's functions. load writes it once, before any Context exists.
var cu struct {
	init, driverGetVersion, getErrorName, getErrorString                       dynlib.Func
	deviceGetCount, deviceGet, deviceGetName, deviceGetUUID                    dynlib.Func
	primaryCtxRetain, primaryCtxRelease, ctxPush, ctxPop, exchangeCaptureMode  dynlib.Func
	memGetInfo, memAlloc, memFree, memHostAlloc, memFreeHost, pointerAttribute dynlib.Func
	deviceGetAttribute, canAccessPeer, enablePeerAccess                        dynlib.Func
	hostRegister, hostUnregister, addressRange                                 dynlib.Func
	streamIsCapturing, funcGetAttribute, funcSetAttribute                      dynlib.Func
	ipcGet, ipcOpen, ipcClose                                                  dynlib.Func
	streamCreate, streamGetCtx, streamQuery, streamWaitEvent, streamDestroy    dynlib.Func
	eventCreate, eventRecord, eventQuery, eventDestroy                         dynlib.Func
	upload, download, copy, memset                                             dynlib.Func
	moduleLoad, moduleUnload, moduleGetFunction, launch                        dynlib.Func

	funcGetParamInfo dynlib.Func // 0 before CUDA 12.4
	openIPCHandle    func(base *driver.Ptr, h driver.IPCHandle, flags uint32) int32
}

var load = sync.OnceValue(func() error {
	library, err := dynlib.Open("libcuda.so.1")
	if err != nil {
		return fmt.Errorf("%w: no NVIDIA driver: %w", driver.ErrUnavailable, err)
	}
	err = library.Resolve(map[string]*dynlib.Func{
		"cuInit": &cu.init, "cuDriverGetVersion": &cu.driverGetVersion, "cuGetErrorName": &cu.getErrorName, "cuGetErrorString": &cu.getErrorString,
		"cuDeviceGetCount": &cu.deviceGetCount, "cuDeviceGet": &cu.deviceGet, "cuDeviceGetName": &cu.deviceGetName,
		"cuDeviceGetUuid_v2":       &cu.deviceGetUUID, // tells the MIG instances of one card apart
		"cuDevicePrimaryCtxRetain": &cu.primaryCtxRetain, "cuDevicePrimaryCtxRelease_v2": &cu.primaryCtxRelease,
		"cuCtxPushCurrent_v2": &cu.ctxPush, "cuCtxPopCurrent_v2": &cu.ctxPop,
		"cuThreadExchangeStreamCaptureMode": &cu.exchangeCaptureMode, "cuStreamIsCapturing": &cu.streamIsCapturing,
		"cuDeviceGetAttribute": &cu.deviceGetAttribute, "cuDeviceCanAccessPeer": &cu.canAccessPeer, "cuCtxEnablePeerAccess": &cu.enablePeerAccess,
		"cuMemHostRegister_v2": &cu.hostRegister, "cuMemHostUnregister": &cu.hostUnregister, "cuMemGetAddressRange_v2": &cu.addressRange,
		"cuFuncGetAttribute": &cu.funcGetAttribute, "cuFuncSetAttribute": &cu.funcSetAttribute,
		"cuMemGetInfo_v2": &cu.memGetInfo, "cuMemAlloc_v2": &cu.memAlloc, "cuMemFree_v2": &cu.memFree,
		"cuMemHostAlloc": &cu.memHostAlloc, "cuMemFreeHost": &cu.memFreeHost, "cuPointerGetAttributes": &cu.pointerAttribute,
		"cuIpcGetMemHandle": &cu.ipcGet, "cuIpcOpenMemHandle_v2": &cu.ipcOpen, "cuIpcCloseMemHandle": &cu.ipcClose,
		"cuStreamCreateWithPriority": &cu.streamCreate, "cuStreamGetCtx": &cu.streamGetCtx, "cuStreamQuery": &cu.streamQuery,
		"cuStreamWaitEvent": &cu.streamWaitEvent, "cuStreamDestroy_v2": &cu.streamDestroy,
		"cuEventCreate": &cu.eventCreate, "cuEventRecord": &cu.eventRecord, "cuEventQuery": &cu.eventQuery,
		"cuEventDestroy_v2":    &cu.eventDestroy,
		"cuMemcpyHtoDAsync_v2": &cu.upload, "cuMemcpyDtoHAsync_v2": &cu.download, "cuMemcpyDtoDAsync_v2": &cu.copy,
		"cuMemsetD8Async":    &cu.memset,
		"cuModuleLoadDataEx": &cu.moduleLoad, "cuModuleUnload": &cu.moduleUnload, "cuModuleGetFunction": &cu.moduleGetFunction,
		"cuLaunchKernel": &cu.launch,
	})
	if err != nil {
		return fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	}
	cu.funcGetParamInfo = library.Lookup("cuFuncGetParamInfo")
	cu.openIPCHandle = dynlib.Bind[func(*driver.Ptr, driver.IPCHandle, uint32) int32](cu.ipcOpen)
	if err := check("cuInit", cu.init.Call(0)); err != nil {
		return fmt.Errorf("%w: no usable GPU: %w", driver.ErrUnavailable, err)
	}
	return nil
})

// Count implements driver.Driver.
func (System) Count() (int, error) {
	if err := load(); err != nil {
		return 0, err
	}
	var n int32
	err := check("cuDeviceGetCount", cu.deviceGetCount.Call(uintptr(unsafe.Pointer(&n))))
	return int(n), err
}

// Open implements driver.Driver.
func (System) Open(ordinal int) (driver.Context, error) {
	if err := load(); err != nil {
		return nil, err
	}
	c := &context{ordinal: ordinal}
	if err := check("cuDeviceGet", cu.deviceGet.Call(uintptr(unsafe.Pointer(&c.device)), uintptr(ordinal))); err != nil {
		return nil, err
	}
	var name [256]byte
	if err := check("cuDeviceGetName", cu.deviceGetName.Call(uintptr(unsafe.Pointer(&name)), uintptr(len(name)-1), uintptr(c.device))); err != nil {
		return nil, err
	}
	c.name = dynlib.String(&name[0])
	if err := check("cuDeviceGetUuid", cu.deviceGetUUID.Call(uintptr(unsafe.Pointer(&c.uuid)), uintptr(c.device))); err != nil {
		return nil, err
	}
	if err := check("cuDevicePrimaryCtxRetain", cu.primaryCtxRetain.Call(uintptr(unsafe.Pointer(&c.handle)), uintptr(c.device))); err != nil {
		return nil, err
	}
	return c, nil
}

// The values of CUresult that mean more than a failure.
const (
	outOfMemory              = 2
	notReady                 = 600
	peerAccessAlreadyEnabled = 704
	streamCaptureImplicit    = 906
)

// check turns the CUresult of the named function into an error.
func check(function string, result int32) error {
	switch result {
	case 0:
		return nil
	case outOfMemory:
		return fmt.Errorf("%s: %w", function, driver.ErrOutOfMemory)
	}
	var name, text *byte
	cu.getErrorName.Call(uintptr(result), uintptr(unsafe.Pointer(&name)))
	cu.getErrorString.Call(uintptr(result), uintptr(unsafe.Pointer(&text)))
	return fmt.Errorf("%s: %s (%s, %d)", function, dynlib.String(text), dynlib.String(name), result)
}
