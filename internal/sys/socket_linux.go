package sys

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Poller wakes a sleeping rank when one of its sockets is ready. Sockets report
// to it only once for each Arm, so a rank that is awake pays nothing.
type Poller struct {
	fd   int
	file *os.File // owns fd, and lets Go's poller wait on it without a thread
	done chan struct{}
}

// NewPoller returns a Poller that calls wake.
func NewPoller(wake func()) (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create", err)
	}
	_ = unix.SetNonblock(fd, true)
	p := &Poller{fd: fd, file: os.NewFile(uintptr(fd), "epoll"), done: make(chan struct{})}
	raw, err := p.file.SyscallConn()
	if err != nil {
		_ = p.file.Close()
		return nil, err
	}
	go func() {
		defer close(p.done)
		var events [32]unix.EpollEvent
		_ = raw.Read(func(uintptr) bool {
			for {
				n, err := unix.EpollWait(fd, events[:], 0)
				if n > 0 {
					wake()
				}
				if n < len(events) && !errors.Is(err, unix.EINTR) {
					return false
				}
			}
		})
	}()
	return p, nil
}

// Close stops the Poller, after its sockets have closed.
func (p *Poller) Close() {
	_ = p.file.Close()
	<-p.done
}

// Socket is a TCP connection that never blocks. Its caller makes the system
// calls itself, which spares a hand-off through Go's poller on every message.
type Socket struct {
	fd      uintptr
	poller  *Poller
	vectors [2]unix.Iovec
	message unix.Msghdr
}

// Adopt takes conn out of Go's poller, and closes it.
func (p *Poller) Adopt(conn *net.TCPConn) (*Socket, error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	if err := raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); err != nil {
		return nil, err
	}
	if dupErr != nil {
		return nil, os.NewSyscallError("dup", dupErr)
	}
	if err := unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT}); err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("epoll_ctl", err)
	}
	s := &Socket{fd: uintptr(fd), poller: p}
	s.message.Iov = &s.vectors[0]
	s.message.SetIovlen(len(s.vectors))
	return s, nil
}

// Read returns what has arrived, which may be nothing. b is not empty.
func (s *Socket) Read(b []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, s.fd, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), unix.MSG_DONTWAIT, 0, 0)
	if errno == 0 && n == 0 {
		return 0, io.EOF
	}
	return transferred("recv", n, errno)
}

// Write sends as much of head, then body, as fits. head is not empty.
func (s *Socket) Write(head, body []byte) (int, error) {
	const flags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
	if len(body) == 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, s.fd, uintptr(unsafe.Pointer(&head[0])), uintptr(len(head)), flags, 0, 0)
		return transferred("send", n, errno)
	}
	s.vectors[0].Base, s.vectors[1].Base = &head[0], &body[0]
	s.vectors[0].SetLen(len(head))
	s.vectors[1].SetLen(len(body))
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, s.fd, uintptr(unsafe.Pointer(&s.message)), flags)
	s.vectors[1].Base = nil
	return transferred("send", n, errno)
}

func transferred(call string, n uintptr, errno syscall.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN, unix.EINTR:
		return 0, nil
	default:
		return 0, os.NewSyscallError(call, errno)
	}
}

// Arm asks for one wake-up when the socket is readable, or writable if room.
func (s *Socket) Arm(room bool) {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}
	if room {
		event.Events |= unix.EPOLLOUT
	}
	_ = unix.EpollCtl(s.poller.fd, unix.EPOLL_CTL_MOD, int(s.fd), &event)
}

// Backlog returns how many written bytes the system has not sent, and how many
// have not been acknowledged, those included.
func (s *Socket) Backlog() (unsent, unacknowledged int) { return backlog(int(s.fd)) }

// Backlog is Socket.Backlog for a connection that Go's poller has.
func Backlog(conn net.Conn) (unsent, unacknowledged int, err error) {
	socket, ok := conn.(*net.TCPConn)
	if !ok {
		return 0, 0, errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { unsent, unacknowledged = backlog(int(fd)) })
	}
	return unsent, unacknowledged, err
}

// backlog takes a queue that the system does not report, as under gVisor, for empty.
func backlog(fd int) (unsent, unacknowledged int) {
	unsent, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQNSD)
	unacknowledged, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQ)
	return unsent, unacknowledged
}

// Shutdown ends the sending side, and reports whether the peer's system has
// acknowledged every byte. Closing sooner could reset the connection and lose them.
func (s *Socket) Shutdown() bool {
	_ = unix.Shutdown(int(s.fd), unix.SHUT_WR)
	_, unacknowledged := s.Backlog()
	return unacknowledged <= 1 // the FIN counts as one
}

// Close releases the socket.
func (s *Socket) Close() {
	// A child process may hold a copy between fork and exec, which would keep it in the set.
	_ = unix.EpollCtl(s.poller.fd, unix.EPOLL_CTL_DEL, int(s.fd), nil)
	_ = unix.Close(int(s.fd))
}
