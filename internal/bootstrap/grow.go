package bootstrap

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/internal/bootstrap/rendezvous"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// Unranked is the Rank with which a newcomer calls Grow.
const Unranked = rendezvous.Unranked

// Growth describes the ranks that admit newcomers. A newcomer's is zero.
type Growth struct {
	Newcomers int    // the last so many of Options.Size
	ID        uint32 // tells them from others that grow at the same address; not 0
}

// Grow is Join for ranks that have a world already, and their newcomers. They meet at o.Addr,
// and no launcher has a say. If ctx ends with an Error as its cause, all get that one's kind and blame.
func Grow(ctx context.Context, o Options, g Growth) (*Job, error) {
	o = o.withDefaults()
	o.newcomers, o.instance = g.Newcomers, g.ID
	point, err := o.growthPoint()
	if err != nil {
		return nil, &Error{Kind: fault.Invalid, Ranks: rendezvous.Blame(o.Rank), Err: fmt.Errorf("the address is %q: %w", o.Addr, err)}
	}
	return seat{o, point}.take(ctx)
}

func (o *Options) growthPoint() (rendezvous.Point, error) {
	addr, err := settings.ParseAddr(o.Addr)
	if err != nil {
		return nil, err
	}
	// At the job's own address, only the listener that the launcher has left can serve.
	place, _ := launcher.Find(o.Launcher)
	return o.byAddress(addr, launcher.Place{ListenFD: place.ListenFD})
}
