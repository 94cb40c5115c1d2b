package bootstrap

import (
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestInheritedListenerServesEveryJoin(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	f, err := l.(*net.TCPListener).File()
	require.NoError(t, err)
	defer f.Close()
	_, err = unix.FcntlInt(f.Fd(), unix.F_SETFD, 0)
	require.NoError(t, err)
	t.Setenv(jobenv.Rank, "0")
	t.Setenv(jobenv.Size, "3")
	t.Setenv(jobenv.ListenFD, strconv.Itoa(int(f.Fd())))

	ranks := at(l.Addr().String(), ranksOf(t, 3))
	ranks[0].Size = 0
	joinRepeatedly(t, ranks)
	flags, err := unix.FcntlInt(f.Fd(), unix.F_GETFD, 0)
	require.NoError(t, err)
	assert.Equal(t, unix.FD_CLOEXEC, flags)

	join(t, at(freeAddr(t, "127.0.0.1"), ranks)) // the descriptor is for another address
}

func TestAnAddressServesWhereThePMISessionFailed(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	require.NoError(t, err)
	defer unix.Close(ends[0])
	require.NoError(t, unix.Close(ends[1]))
	t.Setenv("PMI_FD", strconv.Itoa(ends[0]))
	t.Setenv("PMI_RANK", "1")
	t.Setenv("PMI_SIZE", "2")
	for _, want := range []string{"PMI init", "set LBCOMM_ADDR"} {
		_, err := Join(testkit.Context(t), Options{})
		assert.ErrorContains(t, err, want)
	}
	ranks := ranksOf(t, 2)
	ranks[1].Size = 0
	join(t, ranks)
}

func TestNoDescriptorOutlivesAJob(t *testing.T) {
	count := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(open)
	}
	ranks, before := ranksOf(t, 3), count()
	for range 30 {
		ranks[2].Iface = ""
		jobs := join(t, ranks)
		greet(jobs[1])
		call(t, jobs[0], 1, Unix)
		for _, j := range jobs {
			j.Close()
		}
		ranks[2].Iface = "=nowhere0" // fails after the other ranks have opened their sockets
		_, errs := tryJoin(testkit.Context(t), t, ranks)
		requireFailure(t, errs, fault.Invalid, []int{2}, "LBCOMM_IFACE")
	}
	assert.Equal(t, before, count())
	openJobs.Range(func(id, _ any) bool { return assert.Fail(t, "a job is still registered", "%v", id) })
}

func TestLibrariesThatNeedThePMISession(t *testing.T) {
	for _, path := range []string{"/lib/libmpi.so.12.4", "/opt/cray/libmpi_gnu_91.so.12", "/lib/libmpich.so.12", "/lib/libpmi2.so.0"} {
		assert.Regexp(t, mpiLibrary, path)
	}
	assert.NotRegexp(t, mpiLibrary, "/opt/mpi/lib/libmpir.so")
}
