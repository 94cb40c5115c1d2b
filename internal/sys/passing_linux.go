package sys

import (
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// SendMemory passes memories, of which there may be none, to the process at the
// other end of conn. If it fails, it has sent nothing.
func SendMemory(conn *net.UnixConn, memories ...*Memory) error {
	if len(memories) == 0 {
		_, err := conn.Write([]byte{0})
		return err
	}
	fds := make([]int, len(memories))
	for i, m := range memories {
		fds[i] = m.fd
	}
	_, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil)
	return err
}

// ReceiveMemory takes what SendMemory passed, with room for that many. The kernel
// drops those that the limit on open files or a security policy does not allow.
func ReceiveMemory(conn *net.UnixConn, room int) ([]*Memory, error) {
	control := make([]byte, unix.CmsgSpace(4*room))
	n, controlLen, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlLen])
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	memories := make([]*Memory, len(fds))
	for i, fd := range fds {
		memories[i] = &Memory{fd}
	}
	return memories, err
}
