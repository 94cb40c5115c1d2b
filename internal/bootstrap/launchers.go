package bootstrap

import (
	"fmt"
	"net"

	"github.com/lbcomm/lbcomm/internal/bootstrap/rendezvous"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// ConnectLaunchers connects the launchers of a job's nodes to that of node 0, in the background
// and until stop returns. o.Rank and o.Size count nodes, and o.Addr is the job's address, which
// stays free for its ranks. serve gets each connection, and returns when that has ended.
func ConnectLaunchers(o Options, serve func(net.Conn)) (stop func(), err error) {
	o = o.withDefaults()
	addr, err := settings.ParseAddr(o.Addr)
	if err != nil {
		return nil, err
	}
	// The name leaves out the host, which the nodes may spell differently.
	var point rendezvous.Point = rendezvous.Named{Name: fmt.Sprint("launchers of port ", addr.Port), Hosts: []string{addr.Host}, Ports: o.Ports}
	if addr.File != "" {
		point, err = rendezvous.NewFile(addr.File+".launchers", o.Iface, o.Ports)
	}
	if err == nil && o.Token == "" {
		o.Token, err = userToken()
	}
	if err != nil {
		return nil, err
	}
	m := rendezvous.Meeting{Point: point, Token: o.Token, Logger: o.Logger, Self: rendezvous.Registration{Rank: o.Rank, Size: o.Size}}
	return rendezvous.Star(m, serve)
}
