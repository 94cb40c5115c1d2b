package cudriver

import (
	"fmt"
	"unsafe"

	"github.com/google/uuid"
)

// findDevice returns the CUdevice with that UUID.
func findDevice(gpu uuid.UUID) (device int32, _ error) {
	n, err := System{}.Count()
	if err != nil {
		return 0, err
	}
	for ordinal := range n {
		var id uuid.UUID
		if err := check("cuDeviceGet", cu.deviceGet.Call(uintptr(unsafe.Pointer(&device)), uintptr(ordinal))); err != nil {
			return 0, err
		}
		if err := check("cuDeviceGetUuid", cu.deviceGetUUID.Call(uintptr(unsafe.Pointer(&id)), uintptr(device))); err != nil || id == gpu {
			return device, err
		}
	}
	return 0, fmt.Errorf("GPU-%v is hidden from this process, by CUDA_VISIBLE_DEVICES or Slurm's --gpus-per-task", gpu)
}

func (c *context) CheckPeer(gpu uuid.UUID) error {
	device, err := findDevice(gpu)
	if err != nil {
		return err
	}
	var can int32
	err = check("cuDeviceCanAccessPeer", cu.canAccessPeer.Call(uintptr(unsafe.Pointer(&can)), uintptr(c.device), uintptr(device)))
	if err == nil && can == 0 {
		err = fmt.Errorf("the driver allows GPU %d no peer access to GPU-%v", c.ordinal, gpu)
	}
	return err
}

func (c *context) EnablePeer(gpu uuid.UUID) error {
	device, err := findDevice(gpu)
	if err != nil || device == c.device {
		return err
	}
	var peer uintptr
	if err := check("cuDevicePrimaryCtxRetain", cu.primaryCtxRetain.Call(uintptr(unsafe.Pointer(&peer)), uintptr(device))); err != nil {
		return err
	}
	defer cu.primaryCtxRelease.Call(uintptr(device)) // the rank on that GPU retains it too
	return c.Do(func() error {
		result := cu.enablePeerAccess.Call(peer, 0)
		if result == peerAccessAlreadyEnabled {
			return nil
		}
		return check("cuCtxEnablePeerAccess", result)
	})
}
