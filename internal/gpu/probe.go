package gpu

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// probeBytes is the length of the known data that shows whether peer access works. A driver
// may allow it where the IOMMU or PCIe access control then makes reads return garbage.
const probeBytes = 64 << 10

// peers is what a Context knows of access to other GPUs.
type peers struct {
	once  sync.Once
	probe *Allocation // nil if it could not be made

	mu       sync.Mutex          // guards verified
	verified map[uuid.UUID]error // by the id of a peer's Context: the error of its verification, or nil
}

func (p *peers) setVerified(id uuid.UUID, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.verified == nil {
		p.verified = map[uuid.UUID]error{}
	}
	p.verified[id] = err
}

func (p *peers) close() error {
	if p.probe == nil {
		return nil
	}
	return p.probe.Free()
}

// probeData returns what the probe of the Context with that id holds.
func probeData(id uuid.UUID) []byte {
	data := make([]byte, probeBytes)
	_, _ = rand.NewChaCha8([32]byte(slices.Concat(id[:], id[:]))).Read(data) // it never fails
	return data
}

// probe returns the address of c's known data, which is empty if there is none.
func (c *Context) probe() Address {
	p := &c.peers
	p.once.Do(func() {
		a, err := c.Allocate(probeBytes)
		if err != nil {
			return
		}
		if c.UploadAndWait(a.Base, probeData(c.id), c.service) == nil && a.Whole().offer() {
			p.probe = a
		} else {
			_ = a.Free() // it fails only the second time
		}
	})
	if p.probe == nil {
		return Address{}
	}
	return p.probe.Whole().address()
}

// verifyPeer makes sure, once, that kernels here can read the memory of a peer on another GPU.
func (c *Context) verifyPeer(peer *Descriptor, keepWaiting func() bool) error {
	c.peers.mu.Lock()
	err, found := c.peers.verified[peer.Context]
	c.peers.mu.Unlock()
	if found {
		return err
	}
	err = c.readProbe(peer, keepWaiting)
	if err == nil || errors.Is(err, ErrUnreachable) {
		c.peers.setVerified(peer.Context, err)
	}
	return err
}

func (c *Context) readProbe(peer *Descriptor, keepWaiting func() bool) error {
	err := c.CheckPeer(peer.GPU)
	if err == nil && c.sharesAddresses(peer) {
		err = c.EnablePeer(peer.GPU)
	}
	if err == nil && peer.probe.Ptr == 0 {
		err = errors.New("it has no known data to check peer access with")
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return c.WithScratch(probeBytes, func(own Buffer) error {
		var access Access
		defer access.Release()
		remote, err := access.mapUnverified(c, peer, peer.probe, keepWaiting)
		if err != nil {
			return err
		}
		var work WorkList
		work.AddCopy(own.Ptr, remote, probeBytes)
		got := make([]byte, probeBytes)
		err = cmp.Or(c.Combine(elem.Uint8, elem.NoOp, &work, c.service), c.DownloadAndWait(got, own.Ptr, c.service))
		if err == nil && !bytes.Equal(got, probeData(peer.Context)) {
			err = fmt.Errorf("%w: reading GPU-%v gave wrong data; check the IOMMU and PCIe access control (ACS)", ErrUnreachable, peer.GPU)
		}
		return err
	})
}
