package progress

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// healedID takes a group's place in the news that the job has gone on in another world.
const healedID = 2

// AnnounceHealed tells the world that it has a successor. The news precedes this rank's
// leaving, so a frozen rank that was replaced reads it before it finds itself alone.
func (e *Endpoint) AnnounceHealed() {
	e.noteHealed()
	e.monitor.Announce(healedID, fault.New(fault.Closed, nil, "the job has healed"))
}

// Healed returns a context that ends when any rank is known to have called AnnounceHealed.
func (e *Endpoint) Healed() context.Context { return e.healed }
