package progress

import (
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// A peer is one group's state for another of its ranks.
type peer struct {
	link.Channel
	group *Group
	rank  int // in the group

	early        list.Queue[*unexpected] // steps that arrived before their call's turn
	awaitingStep bool                    // the running collective needs the next step
	transfers

	// The peer has closed the group, after sending so many frames in all on each link.
	closed      bool
	closedAfter [2]uint64
	// broken is set if the link is dead though the peer is not.
	broken *fault.Fault
}

// peerAt returns the peer of one of the group's ranks.
func (g *Group) peerAt(rank int) *peer {
	if p := g.byRank[rank]; p != nil {
		return p
	}
	return g.addPeer(rank)
}

func (g *Group) addPeer(rank int) *peer {
	l := g.e.links.To(g.Members[rank], g.TCPOnly)
	p := g.peers[l]
	if p == nil {
		p = g.newPeer(l)
		g.identify(p, rank)
	}
	g.byRank[rank] = p
	return p
}

func (g *Group) peerOver(l *link.Link) *peer {
	p := g.peers[l]
	if p == nil {
		p = g.newPeer(l)
		g.identify(p, slices.Index(g.Members, l.Peer))
	}
	return p
}

func (g *Group) newPeer(l *link.Link) *peer {
	p := &peer{group: g}
	p.Channel = link.NewChannel(l, g.context, p)
	g.peers[l] = p
	if g.halted {
		p.Stop()
	}
	return p
}

// identify gives a peer its rank, which is -1 until the group is open.
func (g *Group) identify(p *peer, rank int) {
	p.rank = rank
	if p.rank >= 0 && g.isConnected() {
		p.Remote = g.watcher.Contexts[p.rank]
		g.usesTCP = g.usesTCP || !p.Link.IsNear()
	}
}

// Receive implements link.Receiver.
func (p *peer) Receive(h *transport.Header) (more bool, err error) {
	switch h.Kind {
	case link.Step:
		return p.receiveStep(h)
	case link.Eager:
		return p.receiveEager(h)
	case link.ReadyToSend:
		return p.receiveReadyToSend(h)
	case link.ClearToSend:
		return p.receiveClearToSend(h)
	case link.Data:
		return p.receiveData(h)
	default:
		return false, fmt.Errorf("a frame of kind %d", h.Kind)
	}
}

// Credited implements link.Receiver.
func (p *peer) Credited() { p.group.resumeCalls() }

// receiveStep leaves a step on the link if the running collective waits for it, so
// that it can use the payload where it lies.
func (p *peer) receiveStep(h *transport.Header) (more bool, err error) {
	p.group.resumeCalls()
	if p.awaitingStep && p.early.Len() == 0 {
		return false, nil
	}
	u, more, err := p.setAside(h, &p.Steps)
	if u != nil {
		p.early.Push(u)
		p.group.early++
	}
	return more, err
}

// unreachable returns a fault if nothing more can come from the peer.
func (p *peer) unreachable() *fault.Fault {
	g, l := p.group, p.Link
	switch {
	case p.broken != nil:
		return p.broken
	case p.closed && l.HasReceived(p.closedAfter):
		return g.departure(l.Peer, "has closed the communicator")
	case l.IsSilent() && g.e.hasGone(l.Peer):
		return g.departure(l.Peer, "has left the job")
	default:
		return nil
	}
}

// worldRanks returns the peer's world rank in a list, which is empty for nil.
func (p *peer) worldRanks() []int {
	if p == nil {
		return nil
	}
	return []int{p.Link.Peer}
}
