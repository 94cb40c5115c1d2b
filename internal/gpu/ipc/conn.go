// Package ipc lets the processes of a node map each other's device memory.
//
// A driver leaves it undefined to free memory that another process has mapped. So an
// importer asks the exporter for each allocation, over a Unix socket, and unmaps it when
// the exporter withdraws it. The socket is independent of every communicator: it works
// between calls and after a failure, and it closes when a process dies.
package ipc

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

type kind uint64

const (
	hello        kind = iota // the importer proves that it knows the exporter's id
	request                  // the importer wants an allocation
	grant                    // the exporter answers with its handle,
	unknown                  // or says that it has been withdrawn,
	unexportable             // or that the driver gave no handle
	withdraw                 // the exporter wants it unmapped
	unmapped                 // the importer has done so, or could not map it
)

// message crosses the socket as it lies in memory.
type message struct {
	kind   kind
	id     uint64 // of an allocation
	handle driver.IPCHandle
	secret uuid.UUID
}

// address hides the id, because any user of the node can list and reach the sockets.
func address(exporter uuid.UUID) string {
	digest := sha256.Sum256(exporter[:])
	name := "lbcomm-gpu-" + hex.EncodeToString(digest[:12])
	if runtime.GOOS == "linux" {
		return "@" + name
	}
	return filepath.Join(os.TempDir(), name)
}

// conn sends without waiting, so that a frozen peer holds up no caller.
type conn struct {
	socket net.Conn

	mu      sync.Mutex
	unsent  []message
	sending bool // a goroutine is in flush
}

func (c *conn) send(m message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsent = append(c.unsent, m)
	if !c.sending {
		c.sending = true
		go c.flush()
	}
}

func (c *conn) flush() {
	for batch := c.takeUnsent(); len(batch) > 0; batch = c.takeUnsent() {
		_, _ = c.socket.Write(elem.Bytes(batch)) // the reader learns of a broken socket
	}
}

func (c *conn) takeUnsent() []message {
	c.mu.Lock()
	defer c.mu.Unlock()
	batch := c.unsent
	c.unsent, c.sending = nil, len(batch) > 0
	return batch
}

func (c *conn) receive() (_ message, ok bool) {
	m := make([]message, 1)
	_, err := io.ReadFull(c.socket, elem.Bytes(m))
	return m[0], err == nil
}

// interrupt makes receive fail, and leaves the socket open.
func (c *conn) interrupt() {
	_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // it fails only if the socket is closed
}
