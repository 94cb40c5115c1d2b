package rendezvous

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/socket"
)

// File is a Point at which rank 0 writes down its address.
type File struct {
	Path string
	ID   uuid.UUID
}

type card struct {
	ID   uuid.UUID
	Port uint16
}

func (f File) String() string { return "file:" + f.Path }
func (f File) id() uuid.UUID  { return f.ID }

func (f File) open(_ context.Context, serve func(net.Listener)) (func(), error) {
	l, err := socket.PortRange{}.Listen(socket.Loopback, 0)
	if err != nil {
		return nil, err
	}
	text, _ := json.Marshal(card{f.ID, socket.Port(l)})
	if err := os.WriteFile(f.Path, text, 0o600); err != nil {
		l.Close()
		return nil, err
	}
	serve(l)
	return func() { os.Remove(f.Path); l.Close() }, nil
}

func (f File) leads(context.Context) ([]lead, error) {
	text, err := os.ReadFile(f.Path)
	if err != nil {
		return nil, err
	}
	var c card
	if err := json.Unmarshal(text, &c); err != nil {
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	return []lead{{socket.TCP(socket.Loopback, c.Port), c.ID}}, nil
}
