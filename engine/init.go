package engine

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Init joins the job that cfg or a launcher describes, and returns its world
// communicator once all ranks have joined. With neither, the job has one rank.
// ctx bounds only the joining. A process may Init repeatedly.
func Init(ctx context.Context, cfg Config) (*Comm, error) {
	world, err := comm.Init(ctx, config.Config(cfg), comm.Options{})
	return (*Comm)(world), err
}

// RunLocal runs a job of n ranks as goroutines of this process, and returns when
// all have. The first rank to return an error aborts the others' communicators
// and cancels their context, and that error is the result. Whatever a rank
// leaves open is closed. Rank, Size and the settings for meeting are ignored.
func RunLocal(ctx context.Context, n int, cfg Config, rank func(context.Context, *Comm) error) error {
	if rank == nil {
		return fault.Local(fault.Invalid, "init", errors.New("the function for the ranks is nil"))
	}
	return comm.RunLocal(ctx, n, config.Config(cfg), comm.Options{}, func(ctx context.Context, world *comm.Comm) error {
		return rank(ctx, (*Comm)(world))
	})
}
