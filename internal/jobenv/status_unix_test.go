//go:build unix

package jobenv

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func inherit(t *testing.T) (c *StatusChannel, fd int) {
	c, rankEnd, err := NewStatusChannel()
	require.NoError(t, err)
	t.Cleanup(func() {
		c.Close()
		rankEnd.Close()
	})
	fd = int(rankEnd.Fd())
	name, value, _ := strings.Cut(c.Variable(fd), "=")
	t.Setenv(name, value)
	return c, fd
}

func ask(t *testing.T, c *StatusChannel) string {
	text, err := c.Ask(time.Now().Add(testkit.Deadline))
	require.NoError(t, err)
	return text
}

func says(text string) func() string { return func() string { return text } }

func lowestFreeDescriptor(t *testing.T) uintptr {
	f, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer f.Close()
	return f.Fd()
}

func TestLiveCallersAnswerTogether(t *testing.T) {
	c, _ := inherit(t)
	free := lowestFreeDescriptor(t)
	for range 3 {
		stopFirst, stopSecond := ServeStatus(says("in \"barrier\"\nsince 1s\n")), ServeStatus(says("idle"))
		require.Equal(t, "in \"barrier\"\nsince 1s\nidle", ask(t, c))
		stopFirst()
		stopFirst()
		require.Equal(t, "idle", ask(t, c))
		stopSecond()
		require.Equal(t, free, lowestFreeDescriptor(t))
	}
}

func TestLateAnswerIsDropped(t *testing.T) {
	c, _ := inherit(t)
	require.NoError(t, c.send(questionFormat, c.serial))
	answers := 0
	defer ServeStatus(func() string { answers++; return fmt.Sprint(answers) })()
	require.Equal(t, "2", ask(t, c))
}

func TestOtherDescriptorsAreLeftAlone(t *testing.T) {
	c, fd := inherit(t)
	for _, value := range []string{"", "junk", "-1:0", "0:0", fmt.Sprintf(socketFormat, fd, c.inode+1)} {
		t.Setenv(StatusFD, value)
		stop := ServeStatus(says("wrong"))
		_, err := c.Ask(time.Now().Add(10 * time.Millisecond))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded, value)
		stop()
	}
}

func TestExitIsKeptForLaterCallers(t *testing.T) {
	c, _ := inherit(t)
	want := Exit{Rank: 3, How: "exited with status 0", Final: true}
	require.NoError(t, c.Tell(want))
	stop := ServeStatus(says("idle"))
	require.Equal(t, "idle", ask(t, c))
	stop()
	heard := make(chan Exit)
	AfterExit(func(e Exit) { heard <- e })
	require.Equal(t, want, <-heard)
}
