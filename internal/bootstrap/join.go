// Package bootstrap turns the processes that a launcher started into a job:
// ranks that know each other, and can open authenticated connections.
//
// Join finds the rank's place and meets the others at a rendezvous, which is
// gone when it returns, so no rank is special afterwards. Rejoin and Grow make a
// new Job by another such meeting. A job on one machine
// listens only on loopback and on Unix sockets that admit only its own user.
// The token never leaves the process, except through a launcher's private channel.
package bootstrap

import (
	"context"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap/iface"
	"github.com/lbcomm/lbcomm/internal/bootstrap/rendezvous"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
)

type (
	// Error is the type of all errors from making a Job.
	Error = rendezvous.Error
	// Setting is a value on which all ranks must agree.
	Setting = rendezvous.Setting
	// Generation is one of the worlds that a job has had.
	Generation = rendezvous.Generation
)

// Options are the fields of engine.Config that concern start-up.
type Options struct {
	Rank, Size int // with Size 0 both come from the launcher; without one, the job has one rank
	Addr       string
	Token      string
	HostID     string
	Iface      string
	Ports      settings.Ports
	TLS        bool
	Launcher   string
	Agreed     []Setting
	WarnAfter  time.Duration // if positive, how long Join waits before it logs for whom
	Logger     *zap.Logger

	// Broadcast, if set, takes the place of Addr, Token and PMI. A process that
	// uses MPI needs it, because the launcher's only PMI session is then MPI's.
	Broadcast BroadcastFunc

	handshakeLimit time.Duration // see socket.Gate

	launched bool   // the job is the one that `lbcomm run` started
	jobID    string // see launcher.Place
	instance uint32
	usedPMI  bool

	healing   bool       // see rendezvous.Registration
	past      Generation // likewise
	newcomers int        // see rendezvous.Meeting
}

func (o Options) withDefaults() Options {
	if o.Logger == nil {
		o.Logger = zap.NewNop()
	}
	return o
}

// loggingAs returns o with the rank as a field of all that it logs.
func (o Options) loggingAs(rank int) Options {
	o.Logger = o.Logger.WithLazy(zap.Int("rank", rank))
	return o
}

// CheckPlace refuses a rank or a size that no job has.
func CheckPlace(rank, size int) error {
	if size < 1 || size > jobenv.MaxRanks {
		return fmt.Errorf("a job has 1 to %d ranks, not %d", jobenv.MaxRanks, size)
	}
	if rank < 0 || rank >= size {
		return fmt.Errorf("rank %d is not among the ranks 0 to %d of a job of %d", rank, size-1, size)
	}
	return nil
}

// Join waits until all ranks of the job have called it. When ctx ends it takes
// up to a second more to learn who is missing. A failed Join leaves nothing open.
// A process may join repeatedly, and as several ranks at once.
func Join(ctx context.Context, o Options) (*Job, error) {
	o = o.withDefaults()
	point, err := locate(ctx, &o)
	if err != nil && ctx.Err() != nil {
		return nil, &Error{Kind: rendezvous.KindOfEnd(ctx), Err: fmt.Errorf("%w: %w", err, ctx.Err())}
	}
	if err != nil {
		return nil, &Error{Kind: fault.Invalid, Err: err}
	}
	return seat{o, point}.take(ctx)
}

// listen opens the rank's sockets, and returns how to reach them.
func (j *Job) listen(p rendezvous.Plan, reserved uint16) (contact rendezvous.Contact, err error) {
	spansMachines := len(p.Proven) > 0
	var allowed []iface.Interface
	if spansMachines || j.options.Iface != "" {
		allowed, err = iface.Allowed(j.options.Iface)
		if err != nil {
			return contact, err
		}
	}
	host := socket.Loopback
	if spansMachines {
		host = ""
		contact.Addrs, err = iface.Advertise(allowed, p.Proven)
		if err != nil {
			return contact, err
		}
	}
	l, err := j.listener(TCP, func() (net.Listener, error) { return socket.ListenWithin(j.options.Ports, host, reserved) })
	if err != nil {
		return contact, err
	}
	contact.Port = socket.Port(l)
	if socket.HasAbstract {
		_, err = j.listener(Unix, socket.Abstract(peerID(j.ID, j.Rank)).Listen)
	}
	return contact, err
}
