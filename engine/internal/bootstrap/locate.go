package bootstrap

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/iface"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/pmi"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/rendezvous"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// locate completes o with what the launcher tells, and returns where the job
// meets: nowhere, if it has one rank.
func locate(ctx context.Context, o *Options) (rendezvous.Point, error) {
	place, err := launcher.Detect(o.Launcher, os.Getenv)
	switch {
	case o.Size == 0 && err != nil:
		return nil, err
	case o.Size == 0:
		o.Rank, o.Size = place.Rank, place.Size
	case o.Size != place.Size: // the launcher's job is not this one
		place = launcher.Place{Launcher: "none"}
	case o.Rank != place.Rank: // renumbered: this rank must still agree with those that kept their numbers
		place = launcher.Place{Launcher: "none", Token: place.Token, OneMachine: place.OneMachine}
	}
	o.Logger.Debug("located", zap.String("launcher", place.Launcher), zap.Int("rank", o.Rank), zap.Int("size", o.Size))
	if err := CheckPlace(o.Rank, o.Size); err != nil || o.Size == 1 {
		return nil, err
	}
	o.Token, o.launched = cmp.Or(o.Token, place.Token), place.Launcher == "lbcomm"

	switch {
	case o.Broadcast != nil:
		return o.byInvitation(ctx, o.Broadcast, place.OneMachine)
	case o.Addr != "":
		addr, err := settings.ParseAddr(o.Addr)
		if err != nil {
			return nil, fmt.Errorf("LBCOMM_ADDR is %q: %w", o.Addr, err)
		}
		return o.byAddress(addr, place)
	case place.Addr.Host != "":
		return o.byAddress(place.Addr, place)
	case place.PMIFD > 0:
		return o.byInvitation(ctx, pmiBroadcast(place), place.OneMachine)
	case place.Job != "" && place.OneMachine:
		return rendezvous.Named{Name: place.Launcher + " job " + place.Job}, nil
	case place.Job != "" && place.Hosts != nil:
		return rendezvous.Named{Name: place.Launcher + " job " + place.Job, Hosts: place.Hosts, Ports: o.Ports}, nil
	}
	return nil, fmt.Errorf("rank %d of %d (launcher: %s) cannot tell where to meet the others: "+
		"set LBCOMM_ADDR to HOST:PORT on rank 0's machine, or to file:PATH on a shared file system", o.Rank, o.Size, place.Launcher)
}

func (o *Options) byAddress(addr settings.Addr, place launcher.Place) (rendezvous.Point, error) {
	if addr.File != "" {
		return rendezvous.NewFile(addr.File, o.Iface, o.Ports)
	}
	if _, err := netip.ParseAddr(addr.Host); err != nil && place.OneMachine {
		addr.Host = socket.Loopback // a name would have rank 0 listen on the network
	}
	return rendezvous.Address{Host: addr.Host, Port: addr.Port, ListenFD: place.ListenFD}, nil
}

// BroadcastFunc is a private channel among a job's ranks. Every rank calls it
// once, and gets the message that rank 0 passed.
type BroadcastFunc func(ctx context.Context, message string) (string, error)

// byInvitation has rank 0 send the others a new name and token for the job,
// and the identity and addresses of its machine.
func (o *Options) byInvitation(ctx context.Context, broadcast BroadcastFunc, oneMachine bool) (rendezvous.Point, error) {
	stack := socket.ThisMachine().Stack.String()
	words := []string{rand.Text(), rand.Text(), stack}
	if o.Rank == 0 && !oneMachine {
		addrs, _ := iface.Candidates(o.Iface) // having none is for the ranks that need one to report
		for _, addr := range addrs {
			words = append(words, addr.String())
		}
	}
	invitation, err := broadcast(ctx, strings.Join(words, " "))
	if err != nil {
		return nil, err
	}
	if words = strings.Fields(invitation); len(words) < 3 {
		return nil, errors.New("rank 0's invitation is cut short")
	}
	name, token, home, hosts := words[0], words[1], words[2], words[3:]
	if len(hosts) == 0 && home != stack {
		return nil, errors.New("rank 0 offers no address to other machines: check LBCOMM_IFACE, or set LBCOMM_ADDR")
	}
	o.Token = cmp.Or(o.Token, token)
	return rendezvous.Named{Name: "job " + name, Hosts: hosts, Ports: o.Ports}, nil
}

// pmiSession keeps the outcome of the process's only PMI session for later Joins.
var pmiSession struct {
	sync.Once
	message string
	err     error
}

func pmiBroadcast(place launcher.Place) BroadcastFunc {
	return func(ctx context.Context, message string) (string, error) {
		first := false
		pmiSession.Do(func() {
			first = true
			conn, err := socket.Inherited(place.PMIFD, net.FileConn)
			if err != nil {
				pmiSession.err = fmt.Errorf("PMI_FD: %w; to do without it, set LBCOMM_ADDR", err)
				return
			}
			defer conn.Close()
			pmiSession.message, pmiSession.err = pmi.Broadcast(ctx, conn, place.Rank, message)
		})
		if pmiSession.err != nil && !first {
			return "", fmt.Errorf("an earlier Init used up the only PMI session (%w): to try again, set LBCOMM_ADDR", pmiSession.err)
		}
		return pmiSession.message, pmiSession.err
	}
}
