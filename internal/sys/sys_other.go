//go:build !linux

package sys

import (
	"errors"
	"net"
	"runtime"
	"time"
)

// Available reports whether shared memory and bare sockets are.
const Available = false

// Yield offers the processor to another goroutine.
func Yield() { runtime.Gosched() }

// Processor returns 0, as if there were only one.
func Processor() uint32 { return 0 }

// ProcessTime knows nothing.
func ProcessTime(int) (used time.Duration, known bool) { return 0, false }

// MapPrivate returns zeros on the heap.
func MapPrivate(size int) ([]byte, error) { return make([]byte, size), nil }

// The rest mirrors the Linux files. No constructor succeeds, so no method runs.
type (
	Memory struct{}
	Poller struct{}
	Socket struct{}
)

func NewMemory(int) (*Memory, error)                      { return nil, errors.ErrUnsupported }
func ReceiveMemory(*net.UnixConn, int) ([]*Memory, error) { return nil, errors.ErrUnsupported }
func (*Memory) Reserve(_, _ int) error                    { return errors.ErrUnsupported }
func (*Memory) Map(_, _ int, _ bool) ([]byte, error)      { return nil, errors.ErrUnsupported }
func (*Memory) Dup() (*Memory, error)                     { return nil, errors.ErrUnsupported }
func SendMemory(*net.UnixConn, ...*Memory) error          { return errors.ErrUnsupported }
func (*Memory) Close()                                    {}
func IsShortage(error) bool                               { return false }
func Unmap([]byte)                                        {}
func Discard([]byte)                                      {}

func NewPoller(func()) (*Poller, error)             { return nil, errors.ErrUnsupported }
func (*Poller) Adopt(*net.TCPConn) (*Socket, error) { return nil, errors.ErrUnsupported }
func (*Poller) Close()                              {}
func (*Socket) Read([]byte) (int, error)            { return 0, errors.ErrUnsupported }
func (*Socket) Write(_, _ []byte) (int, error)      { return 0, errors.ErrUnsupported }
func (*Socket) Arm(bool)                            {}
func (*Socket) Backlog() (_, _ int)                 { return 0, 0 }
func Backlog(net.Conn) (_, _ int, _ error)          { return 0, 0, errors.ErrUnsupported }
func (*Socket) Shutdown() bool                      { return true }
func (*Socket) Close()                              {}
