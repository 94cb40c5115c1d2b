//go:build !mpi

package mpi

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/internal/backend"
)

func (Handle) open(context.Context) (backend.Job, error) { return nil, errors.New(backend.NoMPI) }

func finalize() error { return nil }
