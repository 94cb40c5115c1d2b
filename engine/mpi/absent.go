//go:build !mpi

package mpi

import "github.com/lbcomm/lbcomm/internal/backend"

// Without the tag no back end is registered, so Init refuses the job before it would use one.

func (Handle) opener() backend.Opener { return nil }

func newHandle(backend.Host) (Handle, error) { return 0, errNotCarried }

func finalize() error { return nil }
