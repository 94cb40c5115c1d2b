package comm

import (
	"bytes"
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/core/progress"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// checkBackend refuses a back end that the program or the other settings rule out.
func checkBackend(cfg config.Config) error {
	if cfg.Backend != backend.MPI {
		return nil
	}
	if _, err := backend.Lookup[backend.Opener](cfg.Backend); err != nil {
		return err
	}
	if cfg.Transport != transportNames[anyTransport] {
		return fmt.Errorf("the transport is %s, and must be auto with the mpi back end, which follows MPI's own settings", cfg.Transport)
	}
	return nil
}

// openBackend starts the back end, if there is one, and has the ranks meet through
// it. adopted is nil for the launcher's job.
func openBackend(ctx context.Context, cfg config.Config, adopted backend.Opener, options *bootstrap.Options) (backend.Job, error) {
	if cfg.Backend != backend.MPI {
		return nil, nil
	}
	open, rank, size, source := adopted, cfg.Rank, cfg.Size, "Config"
	var unplaced error // why the launcher gives no place
	if adopted == nil {
		open, _ = backend.Lookup[backend.Opener](cfg.Backend) // checkBackend has found it
		// Under a launcher that is not its own, MPI makes each process a job of one.
		var place launcher.Place
		place, unplaced = launcher.Find(cfg.Launcher)
		if size == 0 && place.Size > 1 {
			rank, size, source = place.Rank, place.Size, "launcher "+place.Launcher
		}
	}
	job, err := open(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil, fault.Local(fault.KindOf(ctx.Err()), initOp, err)
		}
		return nil, fault.Local(fault.Invalid, initOp, err)
	}
	options.Rank, options.Size = job.Place()
	options.Broadcast = job.Broadcast
	if size == 0 && options.Size == 1 && unplaced != nil {
		return nil, fault.Local(fault.Invalid, initOp, unplaced)
	}
	if size != 0 && (rank != options.Rank || size != options.Size) {
		return nil, fault.Local(fault.Invalid, initOp, fmt.Errorf(
			"%s makes this process rank %d of %d, and MPI rank %d of %d: start the job with the launcher of the MPI that it was built with",
			source, rank, size, options.Rank, options.Size))
	}
	return job, nil
}

// Backend returns the back end that carries host memory, or nil for the built-in
// engine.
func (c *Comm) Backend() backend.Host {
	if c.isNil() {
		return nil
	}
	return c.held.backend
}

// onBackend reports whether the back end makes a call, and not the links.
func (c *Comm) onBackend(s *call.Spec) bool { return c.usesBackend && s.Verb.Collective() }

// runOnBackend makes the collective that holds a slot.
func (c *Comm) runOnBackend(ctx context.Context, slot *progress.Slot) error {
	if err := slot.Wait(ctx); err != nil {
		return err
	}
	return slot.End(c.held.backend.Collective(ctx, slot, slot.Reserved()))
}

// nestOnBackend makes a collective within an exclusive call.
func (c *Comm) nestOnBackend(ctx context.Context, slot *progress.Slot, s *call.Spec) error {
	v := &c.nestedCall
	if err := v.Check(s, c.Rank(), c.Size()); err != nil {
		return c.Refuse(*s, err)
	}
	c.nested.Bind(v, s)
	defer func() { c.nested = call.Call{} }()
	if v.CopySrc {
		c.nested.Src = bytes.Clone(c.nested.Src)
	}
	return c.held.backend.Collective(ctx, slot, &c.nested)
}
