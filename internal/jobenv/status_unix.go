//go:build unix

package jobenv

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The inode tells the channel from whatever else has its number in a process
// that inherited the variable but not the descriptor.
const socketFormat = "%d:%d"

// openInherited returns a duplicate of the socket that value names, or nil. The
// original stays open for the next ServeStatus.
func openInherited(value string) *os.File {
	var fd int
	var inode uint64
	if _, err := fmt.Sscanf(value, socketFormat, &fd, &inode); err != nil {
		return nil
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK || stat.Ino != inode {
		return nil
	}
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	socket, _ := pollable(dup)
	return socket
}

// pollable wraps fd so that Close and deadlines interrupt a Read.
func pollable(fd int) (*os.File, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "status channel"), nil
}

// StatusChannel is the launcher's end of one rank's status channel.
type StatusChannel struct {
	socket  *os.File
	answers *bufio.Reader
	serial  int
	inode   uint64 // of the rank's end
}

// NewStatusChannel returns both ends of a channel. The caller closes rankEnd
// once the rank has inherited it.
func NewStatusChannel() (c *StatusChannel, rankEnd *os.File, err error) {
	syscall.ForkLock.RLock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fds[0])
		unix.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	rankEnd = os.NewFile(uintptr(fds[1]), "status channel")
	socket, err := pollable(fds[0])
	var stat unix.Stat_t
	if err == nil {
		err = unix.Fstat(fds[1], &stat)
	}
	if err != nil {
		socket.Close()
		rankEnd.Close()
		return nil, nil, err
	}
	return &StatusChannel{socket: socket, answers: bufio.NewReader(socket), inode: stat.Ino}, rankEnd, nil
}

// Variable returns the environment entry for a rank that has its end as descriptor fd.
func (c *StatusChannel) Variable(fd int) string {
	return StatusFD + "=" + fmt.Sprintf(socketFormat, fd, c.inode)
}

// send never waits, for a rank may never read.
func (c *StatusChannel) send(format string, args ...any) error {
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { _, err = unix.Write(int(fd), fmt.Appendf(nil, format, args...)) })
	return errors.Join(closed, err)
}

// Tell passes on the exit of another rank. It may be called beside Ask.
func (c *StatusChannel) Tell(e Exit) error { return c.send(exitFormat, e.Rank, e.How, e.Final) }

// Ask returns what the rank is doing, if it answers before the deadline. It is
// for one goroutine at a time.
func (c *StatusChannel) Ask(deadline time.Time) (string, error) {
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return "", err
	}
	c.serial++
	if err := c.send(questionFormat, c.serial); err != nil {
		return "", err
	}
	for {
		line, err := c.answers.ReadString('\n')
		if err != nil {
			return "", err
		}
		var serial int
		var text string
		if _, err := fmt.Sscanf(line, answerFormat, &serial, &text); err == nil && serial == c.serial {
			return text, nil
		}
	}
}

// Close closes the launcher's end.
func (c *StatusChannel) Close() error { return c.socket.Close() }
