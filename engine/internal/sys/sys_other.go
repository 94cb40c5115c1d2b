//go:build !linux

package sys

import (
	"errors"
	"net"
	"runtime"
)

// Available reports whether shared memory and bare sockets are.
const Available = false

// Yield offers the processor to another goroutine.
func Yield() { runtime.Gosched() }

// Processor returns 0, as if there were only one.
func Processor() uint32 { return 0 }

// The rest mirrors the Linux files. No constructor succeeds, so no method runs.
type (
	Memory struct{}
	Poller struct{}
	Socket struct{}
)

func NewMemory(int) (*Memory, error)                 { return nil, errors.ErrUnsupported }
func ReceiveMemory(*net.UnixConn) (*Memory, error)   { return nil, errors.ErrUnsupported }
func (*Memory) Reserve(_, _ int) error               { return errors.ErrUnsupported }
func (*Memory) Map(_, _ int, _ bool) ([]byte, error) { return nil, errors.ErrUnsupported }
func (*Memory) Dup() (*Memory, error)                { return nil, errors.ErrUnsupported }
func (*Memory) Send(*net.UnixConn) error             { return errors.ErrUnsupported }
func (*Memory) Close()                               {}
func Unmap([]byte)                                   {}
func Discard([]byte)                                 {}

func NewPoller(func()) (*Poller, error)             { return nil, errors.ErrUnsupported }
func (*Poller) Adopt(*net.TCPConn) (*Socket, error) { return nil, errors.ErrUnsupported }
func (*Poller) Close()                              {}
func (*Socket) Read([]byte) (int, error)            { return 0, errors.ErrUnsupported }
func (*Socket) Write(_, _ []byte) (int, error)      { return 0, errors.ErrUnsupported }
func (*Socket) Arm(bool)                            {}
func (*Socket) Shutdown() bool                      { return true }
func (*Socket) Close()                              {}
