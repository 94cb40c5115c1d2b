package engine

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/config"
)

// Grow is a collective that admits n newcomers, who call [Join] with the same addr.
// That has the forms of Config.Addr, and a host in it is the machine of c's rank 0.
// c's ranks keep their numbers, and the newcomers follow.
//
// The result is a world of its own, as from [Init]: it has the job's Config, changed
// by opts, and is closed apart from c, also under [RunLocal]. Grow succeeds on all
// living ranks and newcomers, or on none. If it fails or times out, c stays usable,
// unless one of c's own ranks is lost, or calls Grow over 5 s after another's ctx has ended.
// With the MPI back end it is ErrInvalid.
func (c *Comm) Grow(ctx context.Context, addr string, n int, opts ...CommOption) (*Comm, error) {
	world, err := c.core().Grow(ctx, addr, n, applyAll(opts))
	return (*Comm)(world), err
}

// Join waits for a [Comm.Grow] at cfg.Addr, and returns the world that it makes.
// It needs the token that the job was given by Config, variable or file, and the
// settings on which ranks must agree. It ignores Rank, Size and any launcher.
// ctx bounds only the joining.
func Join(ctx context.Context, cfg Config) (*Comm, error) {
	world, err := comm.Join(ctx, config.Config(cfg))
	return (*Comm)(world), err
}
