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

// File is a Point at which rank 0 leaves a record that says where it listens.
//
// At first that is on its own machine only. A rank elsewhere appends a request to
// the file, upon which rank 0 listens on the network too and replaces the record.
// Each process's record has a new id, so no rank can connect by a stale one, and it reads the file again.
type File struct {
	path, iface string
	ports       settings.Ports
	recordID    uuid.UUID
}

// NewFile returns the Point at path. Iface and ports confine rank 0's listener.
func NewFile(path, iface string, ports settings.Ports) (*File, error) {
	path, err := filepath.Abs(path)
	return &File{path, iface, ports, uuid.New()}, err
}

type record struct {
	ID      uuid.UUID       `json:"lbcomm"`
	Stack   uuid.UUID       `json:"stack"`
	Local   socket.Endpoint `json:"local"`
	Addrs   []netip.Addr    `json:"addrs,omitempty"`
	Port    uint16          `json:"port,omitempty"`
	Problem string          `json:"problem,omitempty"` // why a request was not answered
}

const (
	remoteRequest = "!"
	maxRecord     = 64 << 10
)

func (f *File) String() string { return "file:" + f.path }

// Reserved implements Point.
func (*File) Reserved() uint16 { return 0 }
func (f *File) id() uuid.UUID  { return f.recordID }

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
	c := record{ID: f.recordID, Stack: socket.ThisMachine().Stack, Local: socket.Endpoint{Network: local.Addr().Network(), Address: local.Addr().String()}}
	if err := f.write(c); err != nil {
		local.Close()
		return nil, err
	}
	serve(local)
	ctx, stop := context.WithCancel(context.Background())
	var remoteServer sync.WaitGroup
	remoteServer.Go(func() { f.serveRemoteRequests(ctx, c, serve) })
	return func() {
		stop()
		remoteServer.Wait()
		os.Remove(f.path)
		local.Close()
	}, nil
}

// serveRemoteRequests listens on the network from the first request until ctx ends.
func (f *File) serveRemoteRequests(ctx context.Context, c record, serve func(net.Listener)) {
	var pauses backoff
	for socket.Pause(ctx, pauses.next()) {
		// An earlier rank 0 that has come back to life removes the file when it gives up.
		requested, err := f.inspect()
		if !requested && !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if requested && c.Port == 0 {
			l, addrs, err := f.listenOnNetwork()
			if err != nil {
				c.Problem = err.Error()
			} else {
				defer l.Close()
				serve(l)
				c.Addrs, c.Port, c.Problem = addrs, socket.Port(l), ""
			}
		}
		_ = f.write(c) // if this fails the request stays, for the next round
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

func (f *File) candidates(int) (candidates []candidate, _ error) {
	// Reading and appending through one descriptor ensures that a request which was
	// meant for a stale record does not go to the file that has replaced it.
	file, err := f.openRegular(os.O_RDWR)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	c, requested, err := readRecord(file)
	switch {
	case err != nil:
		return nil, err
	case c.Stack == socket.ThisMachine().Stack:
		return []candidate{{c.Local, c.ID}}, nil
	case c.Port == 0 && !requested:
		_, err = file.WriteString(remoteRequest)
	}
	if c.Problem != "" {
		err = errors.New("rank 0 reports: " + c.Problem)
	}
	for _, addr := range c.Addrs {
		candidates = append(candidates, candidate{socket.TCP(addr.String(), c.Port), c.ID})
	}
	return candidates, err
}

// openRegular refuses pipes and devices, on which a read might never return.
func (f *File) openRegular(flag int) (*os.File, error) {
	if info, err := os.Stat(f.path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", f.path)
	}
	return os.OpenFile(f.path, flag, 0)
}

// inspect reports whether a rank has appended a request, or that the file holds no record.
func (f *File) inspect() (requested bool, err error) {
	file, err := f.openRegular(os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer file.Close()
	_, requested, err = readRecord(file)
	return requested, err
}

func readRecord(file *os.File) (c record, requested bool, err error) {
	text, err := io.ReadAll(io.LimitReader(file, maxRecord))
	if err != nil {
		return c, false, err
	}
	line, rest, _ := bytes.Cut(text, []byte("\n"))
	if json.Unmarshal(line, &c) != nil || c.ID == uuid.Nil {
		return c, false, fmt.Errorf("%s is not a rendezvous file", file.Name())
	}
	return c, len(rest) > 0, nil
}

// write replaces the file in one step, so nobody reads half a record.
func (f *File) write(c record) error {
	text, err := json.Marshal(c)
	if err != nil {
		return err
	}
	draft := f.path + "." + f.recordID.String()
	defer os.Remove(draft)
	if err := os.WriteFile(draft, append(text, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, f.path)
}
