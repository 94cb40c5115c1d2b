package socket

import (
	"os"
	"runtime"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/internal/bootstrap/handshake"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestAnotherUsersSocketIsRefusedDespiteTheToken(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can open a socket as another user")
	}
	const nobody, unchanged = 65534, ^uintptr(0)
	at, done := Abstract(uuid.New()), make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // the thread changes its user, and ends with the goroutine
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, nobody, unchanged)
		assert.Zero(t, errno)
		if l, err := at.Listen(); assert.NoError(t, err) {
			serve(t, l, 0)
		}
	}()
	<-done
	_, err := Dial(testkit.Context(t), at, "secret", handshake.Claim{})
	require.ErrorIs(t, err, ErrRefused)
	assert.ErrorContains(t, err, "user 65534")
}
