package bootstrap

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/lbcomm/lbcomm/internal/bootstrap/iface"
	"github.com/lbcomm/lbcomm/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/internal/bootstrap/rendezvous"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
)

// BroadcastFunc is a private channel among a job's ranks. Every rank calls it
// once, and gets the message that rank 0 passed.
type BroadcastFunc func(ctx context.Context, message string) (string, error)

// An invitation is what rank 0 sends over a private channel: a new name and
// token for the job, and the identity and addresses of its machine.
type invitation struct {
	name, token, stack string
	hosts              []string
}

// invite returns the invitation that this rank sends if it is rank 0.
func (o *Options) invite(place launcher.Place) invitation {
	i := invitation{name: rand.Text(), token: rand.Text(), stack: socket.ThisMachine().Stack.String()}
	if o.Rank == 0 && !place.OneMachine() {
		addrs, _ := iface.Candidates(o.Iface) // if there is none, the ranks that need one report it
		for _, addr := range addrs {
			i.hosts = append(i.hosts, addr.String())
		}
	}
	return i
}

func (i invitation) String() string {
	return strings.Join(append([]string{i.name, i.token, i.stack}, i.hosts...), " ")
}

func parseInvitation(message string) (invitation, error) {
	words := strings.Fields(message)
	if len(words) < 3 {
		return invitation{}, errors.New("rank 0's invitation is cut short")
	}
	return invitation{words[0], words[1], words[2], words[3:]}, nil
}

func (o *Options) byInvitation(message string) (rendezvous.Point, error) {
	i, err := parseInvitation(message)
	if err != nil {
		return nil, err
	}
	if len(i.hosts) == 0 && i.stack != socket.ThisMachine().Stack.String() {
		return nil, errors.New("rank 0 offers no address to other machines: check LBCOMM_IFACE, or set LBCOMM_ADDR")
	}
	o.Token = cmp.Or(o.Token, i.token)
	return rendezvous.Named{Name: "job " + i.name, Hosts: i.hosts, Ports: o.Ports}, nil
}
