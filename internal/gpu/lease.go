package gpu

import (
	"context"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

// leaseTime is how long a rank whose collective fails leaves its buffers to a leader
// in another process, which it cannot ask whether it has heard.
//
// A rank posts a notice only after it has read the leader's previous one. So the
// buffers in it last for leaseTime from then, and a leader that is done sooner needs
// no word from their owner. One that is slower, or was frozen, must get it.
const leaseTime = 20 * time.Millisecond

// A lease is a rank's reckoning, by trace.Now, of how long its peers' notices hold.
type lease struct{ end, next time.Duration }

// renew precedes each notice, and reports whether the answers will leave too little time.
func (l *lease) renew() (short bool) {
	now := trace.Now()
	l.end, l.next = l.next, now+leaseTime
	return l.end-now < leaseTime/2
}

func (l *lease) expired() bool { return trace.Now() > l.end }

// exchangeNotices gathers the notices, and then again if any may be stale.
func (b *builtin) exchangeNotices(ctx context.Context, inner call.Runner, own notice) error {
	rank := b.info.Rank
	own.Again = b.lease.renew() && b.hasNeighbour
	b.notices[rank] = own
	err := allGather(ctx, inner, b.notices, b.notices[rank:rank+1])
	if err != nil || !slices.ContainsFunc(b.notices, func(n notice) bool { return n.Again }) {
		return err
	}
	b.lease.renew()
	return allGather(ctx, inner, b.notices, b.notices[rank:rank+1])
}
