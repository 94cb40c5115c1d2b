//go:build mpi

package mpi

import (
	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/mpi"
)

func init() { backend.Register(backend.MPI, mpi.Options{}.World()) }

func (h Handle) opener() backend.Opener { return mpi.Options{}.Adopt(int32(h)) }

func newHandle(b backend.Host) (Handle, error) {
	h, err := mpi.NewHandle(b)
	return Handle(h), err
}

func finalize() error { return mpi.Finalize() }
