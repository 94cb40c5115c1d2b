package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/internal/bootstrap/rendezvous"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// locate completes o with what the launcher tells, and returns where the job
// meets: nowhere, if it has one rank.
func locate(ctx context.Context, o *Options) (rendezvous.Point, error) {
	byHand := o.Size != 0
	place, err := o.takePlace(ctx)
	if err != nil {
		return nil, err
	}
	o.Logger.Debug("located", zap.String("launcher", place.Launcher), zap.Int("rank", o.Rank), zap.Int("size", o.Size))
	if err := CheckPlace(o.Rank, o.Size); err != nil || o.Size == 1 {
		return nil, err
	}
	o.Token, o.launched = cmp.Or(o.Token, place.Token), place.Launcher == "lbcomm"
	if !byHand {
		o.instance = place.Instance
	}

	switch {
	case o.Broadcast != nil:
		message, err := o.Broadcast(ctx, o.invite(place).String())
		if err != nil {
			return nil, err
		}
		return o.byInvitation(message)
	case o.Addr != "" && o.Addr != place.OuterAddr:
		addr, err := settings.ParseAddr(o.Addr)
		if err != nil {
			return nil, fmt.Errorf("LBCOMM_ADDR is %q: %w", o.Addr, err)
		}
		if !byHand {
			if err := o.identifyJob(ctx, place); err != nil {
				return nil, err
			}
		}
		return o.byAddress(addr, place)
	case place.Addr.Host != "":
		return o.byAddress(place.Addr, place)
	case place.HasPMI():
		session, err := o.pmiSession(ctx, place)
		if err != nil {
			return nil, err
		}
		return o.byInvitation(session.message)
	}
	return o.byName(ctx, place)
}

// takePlace sets the rank and size unless they are given, and returns as much of
// the launcher's description as is about this job.
func (o *Options) takePlace(ctx context.Context) (launcher.Place, error) {
	place, err := launcher.Find(o.Launcher)
	switch {
	case o.Size == 0 && err != nil:
		return place, err
	case o.Size == 0 && place.Size == 0:
		session, err := o.pmiSession(ctx, place)
		if err != nil {
			return place, err
		}
		place.Rank, place.Size = session.rank, session.size
		fallthrough
	case o.Size == 0:
		o.Rank, o.Size = place.Rank, place.Size
		if place.Launcher == "none" && o.Launcher != "none" && o.Addr != "" {
			o.Logger.Warn("LBCOMM_ADDR is set, but no known launcher started this process, so it runs alone: to join a job, set LBCOMM_RANK and LBCOMM_SIZE")
		}
	case o.Size != place.Size: // the launcher's job is not this one
		place = launcher.Place{Launcher: "none"}
	case o.Rank != place.Rank: // renumbered: this rank must still agree with those that kept their numbers
		place = launcher.Place{Launcher: "none", Token: place.Token, Size: place.Size, LocalSize: place.LocalSize}
	}
	return place, nil
}

// identifyJob keeps the job apart from others that were given the same address.
func (o *Options) identifyJob(ctx context.Context, place launcher.Place) error {
	o.jobID = place.JobID
	if !place.HasPMI() || hasMPILibrary() { // the only session is then MPI's
		return nil
	}
	session, err := o.pmiSession(ctx, place)
	if errors.Is(err, errNoPMI) {
		o.Logger.Debug("doing without PMI", zap.Error(err))
		return nil
	}
	if err != nil {
		return err
	}
	invitation, err := parseInvitation(session.message)
	o.jobID, o.Token = invitation.name, cmp.Or(o.Token, invitation.token)
	return err
}

func (o *Options) byAddress(addr settings.Addr, place launcher.Place) (rendezvous.Point, error) {
	if addr.File != "" {
		return rendezvous.NewFile(addr.File, o.Iface, o.Ports)
	}
	if _, err := netip.ParseAddr(addr.Host); err != nil && place.OneMachine() {
		addr.Host = socket.Loopback // a name would have rank 0 listen on the network
	}
	return rendezvous.Address{Host: addr.Host, Port: addr.Port, ListenFD: place.ListenFD}, nil
}

// byName returns the rendezvous that follows from the launcher's name for the job.
func (o *Options) byName(ctx context.Context, place launcher.Place) (rendezvous.Point, error) {
	point := rendezvous.Named{Name: place.Launcher + " job " + place.Name}
	remedy := "set LBCOMM_ADDR to HOST:PORT on rank 0's machine, or to file:PATH on a shared file system"
	if place.Remedy != "" {
		remedy = place.Remedy + ", or " + remedy
	}
	lost := fmt.Sprintf("rank %d of %d (launcher: %s) cannot tell where to meet the others", o.Rank, o.Size, place.Launcher)
	switch {
	case place.Name != "" && place.OneMachine():
		return point, nil
	case place.Name == "" || place.Hosts == nil:
		return nil, fmt.Errorf("%s: %s", lost, remedy)
	case place.HostsExist:
		for _, host := range place.Hosts {
			if err := resolves(ctx, host); err != nil {
				return nil, fmt.Errorf("%s (%w): %s", lost, err, remedy)
			}
		}
	}
	point.Hosts, point.OtherHosts, point.Ports = place.Hosts, place.OtherHosts, o.Ports
	return point, nil
}

// resolves looks a host up, and retries, since a starting job can overload the name server.
func resolves(ctx context.Context, host string) error {
	const lastPause = time.Second
	for pause := lastPause / 8; ; pause *= 2 {
		_, err := net.DefaultResolver.LookupHost(ctx, host)
		failure, ok := errors.AsType[*net.DNSError](err)
		if !ok || failure.IsNotFound || pause > lastPause || !socket.Pause(ctx, pause) {
			return err
		}
	}
}
