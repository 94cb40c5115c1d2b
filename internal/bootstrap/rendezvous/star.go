package rendezvous

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/bootstrap/handshake"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
)

// Star keeps the other ranks connected to rank 0 at m.Point until stop returns. Unlike in a
// rendezvous, nobody waits for anybody, and a rank may come and go. serve gets each
// connection, and returns when that has ended.
func Star(m Meeting, serve func(net.Conn)) (stop func(), err error) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	use := func(conn net.Conn) {
		defer conn.Close()
		defer socket.CloseAtEnd(ctx, conn)()
		serve(conn)
	}
	closeListeners := func() {}
	if m.Self.Rank == 0 {
		gate := &socket.Gate{
			Token: m.Token, Logger: m.Logger,
			Expected: func(claim handshake.Claim) bool { return claim.Job == m.Point.id() },
			Admit:    func(conn net.Conn, _ handshake.Claim) { use(conn) },
		}
		closeListeners, err = m.Point.open(func(l net.Listener) { gate.Serve(ctx, l, &group) })
		if err != nil {
			cancel()
			return nil, err
		}
	} else {
		group.Go(func() {
			for again := true; again; again = socket.Pause(ctx, time.Second) {
				conn, err := search(ctx, m)
				if err != nil { // stopped, or another token or version, which the ranks report
					return
				}
				use(conn)
			}
		})
	}
	return func() {
		closeListeners()
		cancel()
		group.Wait()
	}, nil
}
