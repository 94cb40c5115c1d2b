package rendezvous

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/bootstrap/iface"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// File is a Point at which rank 0 leaves a card that says where it listens.
//
// At first that is on its own machine only. A rank elsewhere appends a knock to
// the file, upon which rank 0 listens on the network too and replaces the card.
// Each card has a new id, so a stale one leads nowhere, and is read again.
type File struct {
	path, iface string
	ports       settings.Ports
	cardID      uuid.UUID
}

// NewFile returns the Point at path. Iface and ports confine rank 0's listener.
func NewFile(path, iface string, ports settings.Ports) (*File, error) {
	path, err := filepath.Abs(path)
	return &File{path, iface, ports, uuid.New()}, err
}

type card struct {
	ID      uuid.UUID       `json:"lbcomm"`
	Stack   uuid.UUID       `json:"stack"`
	Local   socket.Endpoint `json:"local"`
	Addrs   []netip.Addr    `json:"addrs,omitempty"`
	Port    uint16          `json:"port,omitempty"`
	Problem string          `json:"problem,omitempty"` // why a knock was not answered
}

const (
	knock   = "!"
	maxCard = 64 << 10
)

func (f *File) String() string { return "file:" + f.path }

// Reserved implements Point.
func (*File) Reserved() uint16 { return 0 }
func (f *File) id() uuid.UUID  { return f.cardID }

func (f *File) open(serve func(net.Listener)) (func(), error) {
	if info, err := os.Stat(f.path); err == nil && (info.Size() > 0 || !info.Mode().IsRegular()) {
		if _, err := f.inspect(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w, and is left alone", err)
		}
	}
	// Naming the socket after the path keeps a second job on Linux from taking over the file.
	local, err := Named{Name: f.String()}.listen()
	if err != nil {
		return nil, err
	}
	c := card{ID: f.cardID, Stack: socket.ThisMachine().Stack, Local: socket.Endpoint{Network: local.Addr().Network(), Address: local.Addr().String()}}
	if err := f.write(c); err != nil {
		local.Close()
		return nil, err
	}
	serve(local)
	ctx, stop := context.WithCancel(context.Background())
	var doorman sync.WaitGroup
	doorman.Go(func() { f.answerKnocks(ctx, c, serve) })
	return func() {
		stop()
		doorman.Wait()
		os.Remove(f.path)
		local.Close()
	}, nil
}

// answerKnocks listens on the network from the first knock until ctx ends.
func (f *File) answerKnocks(ctx context.Context, c card, serve func(net.Listener)) {
	var pace backoff
	for socket.Pause(ctx, pace.next()) {
		if knocked, _ := f.inspect(); !knocked {
			continue
		}
		if c.Port == 0 {
			l, addrs, err := f.listenOnNetwork()
			if err != nil {
				c.Problem = err.Error()
			} else {
				defer l.Close()
				serve(l)
				c.Addrs, c.Port, c.Problem = addrs, socket.Port(l), ""
			}
		}
		_ = f.write(c) // if this fails the knock stays, for the next round
	}
}

func (f *File) listenOnNetwork() (net.Listener, []netip.Addr, error) {
	addrs, err := iface.Candidates(f.iface)
	if err != nil {
		return nil, nil, err
	}
	l, err := socket.ListenWithin(f.ports, "", 0)
	return l, addrs, err
}

func (f *File) leads(int) (leads []lead, _ error) {
	// Reading and knocking through one descriptor keeps a knock that was meant
	// for a stale card off its successor.
	file, err := f.openRegular(os.O_RDWR)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	c, knocked, err := readCard(file)
	switch {
	case err != nil:
		return nil, err
	case c.Stack == socket.ThisMachine().Stack:
		return []lead{{c.Local, c.ID}}, nil
	case c.Port == 0 && !knocked:
		_, err = file.WriteString(knock)
	}
	if c.Problem != "" {
		err = errors.New("rank 0 reports: " + c.Problem)
	}
	for _, addr := range c.Addrs {
		leads = append(leads, lead{socket.TCP(addr.String(), c.Port), c.ID})
	}
	return leads, err
}

// openRegular refuses pipes and devices, on which a read might never return.
func (f *File) openRegular(flag int) (*os.File, error) {
	if info, err := os.Stat(f.path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", f.path)
	}
	return os.OpenFile(f.path, flag, 0)
}

// inspect reports whether a rank has knocked, or that the file holds no card.
func (f *File) inspect() (knocked bool, err error) {
	file, err := f.openRegular(os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer file.Close()
	_, knocked, err = readCard(file)
	return knocked, err
}

func readCard(file *os.File) (c card, knocked bool, err error) {
	text, err := io.ReadAll(io.LimitReader(file, maxCard))
	if err != nil {
		return c, false, err
	}
	line, rest, _ := bytes.Cut(text, []byte("\n"))
	if json.Unmarshal(line, &c) != nil || c.ID == uuid.Nil {
		return c, false, fmt.Errorf("%s is not a rendezvous file", file.Name())
	}
	return c, len(rest) > 0, nil
}

// write replaces the file in one step, so nobody reads half a card.
func (f *File) write(c card) error {
	text, err := json.Marshal(c)
	if err != nil {
		return err
	}
	draft := f.path + "." + f.cardID.String()
	defer os.Remove(draft)
	if err := os.WriteFile(draft, append(text, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, f.path)
}
