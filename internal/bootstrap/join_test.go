package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/settings"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// freeAddr returns an address on host that nobody listens at. A connection stays
// open there, so that the system gives the port to no other test.
func freeAddr(t testing.TB, host string) string {
	l, err := socket.TCP(host, 0).Listen()
	if err != nil {
		t.Skipf("cannot listen on %s: %v", host, err)
	}
	defer l.Close()
	dialled, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	accepted, err := l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(dialled.Close(), accepted.Close())) })
	return l.Addr().String()
}

func at(addr string, ranks []Options) []Options {
	for i := range ranks {
		ranks[i].Addr = addr
	}
	return ranks
}

func requireFailure(t *testing.T, errs []error, kind fault.Kind, ranks []int, text string) {
	t.Helper()
	for i, err := range errs {
		e, ok := errors.AsType[*Error](err)
		require.True(t, ok, "process %d: %v", i, err)
		assert.Equal(t, kind, e.Kind, "process %d: %v", i, err)
		assert.Equal(t, ranks, e.Ranks, "process %d: %v", i, err)
		assert.ErrorContains(t, err, text, "process %d", i)
	}
}

// background runs ranks beside the test, and returns a function that waits for their errors.
func background(ctx context.Context, t *testing.T, ranks ...Options) func() []error {
	done := make(chan []error, 1)
	go func() {
		_, errs := tryJoin(ctx, t, ranks)
		done <- errs
	}()
	return func() []error { return <-done }
}

// watch records a rank's log, and returns a function that waits for n entries with some text.
func watch(t *testing.T, o *Options) func(n int, text string) {
	core, logs := observer.New(zap.DebugLevel)
	o.Logger = zap.New(core)
	return func(n int, text string) {
		t.Helper()
		require.Eventually(t, func() bool { return logs.FilterMessageSnippet(text).Len() >= n }, testkit.Deadline, time.Millisecond)
	}
}

func TestAllRanksSeeTheSameJob(t *testing.T) {
	ranks := ranksOf(t, 5)
	for rank, host := range []string{"n.b", "n.a", "n.b", "", "n.a"} {
		ranks[rank].HostID = host
	}
	jobs := join(t, ranks)
	ids := map[string]bool{}
	for rank, j := range jobs {
		assert.Equal(t, rank, j.Rank)
		assert.Equal(t, jobs[0].ID, j.ID)
		assert.Equal(t, jobs[0].Peers, j.Peers)
		assert.Equal(t, []int{0, 1, 0, 2, 1}[rank], j.Peers[rank].Node)
		assert.Equal(t, os.Getpid(), j.Peers[rank].PID)
		assert.True(t, j.listeners[TCP].Addr().(*net.TCPAddr).IP.IsLoopback())
		ids[j.Peers[rank].ID.String()] = true
	}
	assert.Len(t, ids, 5)
}

func TestWithoutALauncherTheJobHasOneRankAndNoSockets(t *testing.T) {
	j := join(t, []Options{{}})[0]
	assert.Len(t, j.Peers, 1)
	assert.Empty(t, j.listeners)
}

func TestRanksJoinRepeatedly(t *testing.T) {
	for name, addr := range map[string]func(*testing.T) string{
		"IPv4": func(t *testing.T) string { return freeAddr(t, "127.0.0.1") },
		"IPv6": func(t *testing.T) string { return freeAddr(t, "::1") },
		"name": func(t *testing.T) string {
			return strings.Replace(freeAddr(t, "127.0.0.1"), "127.0.0.1", "localhost", 1)
		},
		"file": func(t *testing.T) string { return ranksOf(t, 1)[0].Addr },
	} {
		t.Run(name, func(t *testing.T) { joinRepeatedly(t, at(addr(t), ranksOf(t, 4))) })
	}
}

// joinRepeatedly lets each rank run ahead into its next Join.
func joinRepeatedly(t *testing.T, ranks []Options) {
	ctx := testkit.Context(t)
	var group sync.WaitGroup
	for _, o := range ranks {
		group.Go(func() {
			for range 10 {
				j, err := Join(ctx, o)
				if !assert.NoError(t, err) {
					return
				}
				j.Close()
			}
		})
	}
	group.Wait()
}

func TestRankZeroMayStartLast(t *testing.T) {
	ranks := at(freeAddr(t, "127.0.0.1"), ranksOf(t, 2))
	ranks[1].WarnAfter = 20 * time.Millisecond
	await := watch(t, &ranks[1])
	wait := background(testkit.Context(t), t, ranks[1])
	await(1, "rank 1 cannot find rank 0 at "+ranks[1].Addr)
	join(t, ranks[:1])
	assert.NoError(t, wait()[0])
}

func TestOneRanksDeadlineTellsAllWhoIsMissing(t *testing.T) {
	for impatient := range 3 {
		ranks := ranksOf(t, 7)[:3]
		ranks[0].WarnAfter = time.Millisecond
		await := watch(t, &ranks[0])
		deadline, pass := testkit.DeadlineOnDemand()
		first := background(deadline, t, ranks[impatient])
		rest := background(testkit.Context(t), t, ranks[(impatient+1)%3], ranks[(impatient+2)%3])
		await(3, "registered")
		await(1, "start-up has waited 1ms")
		pass()
		errs := append(first(), rest()...)
		requireFailure(t, errs, fault.TimedOut, []int{3, 4, 5, 6}, "ranks 3-6 of 7 did not join")
		for _, err := range errs {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
	}
}

func TestMissingRankZeroIsBlamed(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, errs := tryJoin(ctx, t, ranksOf(t, 2)[1:])
	requireFailure(t, errs, fault.TimedOut, []int{0}, "LBCOMM_ADDR")
	assert.ErrorIs(t, errs[0], context.DeadlineExceeded)
}

func TestCancellingOneRankAbortsAll(t *testing.T) {
	ranks := ranksOf(t, 3)
	await := watch(t, &ranks[0])
	ctx, cancel := context.WithCancelCause(testkit.Context(t))
	cancelled, other := background(ctx, t, ranks[1]), background(testkit.Context(t), t, ranks[0])
	await(2, "registered")
	cancel(errors.New("out of memory"))
	requireFailure(t, other(), fault.Aborted, []int{1}, "out of memory")
	errs := cancelled()
	requireFailure(t, errs, fault.Aborted, []int{1}, "")
	assert.ErrorIs(t, errs[0], context.Canceled)
}

func TestFaultsReachEveryRank(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(ranks []Options)
		kind  fault.Kind
		ranks []int
		text  string
	}{
		"setting": {func(ranks []Options) {
			for rank, value := range []string{"tcp", "auto", "auto", "auto"} {
				ranks[rank].Agreed = []Setting{{Name: "Same", Value: "1"}, {Name: "Transport", Value: value}}
			}
		}, fault.Mismatch, []int{0}, `Transport must be the same on all ranks, but is "tcp" on rank 0 and "auto" on ranks 1,2,3`},
		"TLS on one rank": {func(ranks []Options) {
			for rank := range ranks {
				ranks[rank].TLS = rank == 2
				ranks[rank].Agreed = []Setting{{Name: "TLS", Value: fmt.Sprint(rank == 2)}}
			}
		}, fault.Mismatch, []int{2}, "TLS"},
		"size":           {func(r []Options) { r[1].Size = 9 }, fault.Mismatch, []int{1}, `Size must be the same on all ranks, but is "9" on rank 1`},
		"rank 0's size":  {func(r []Options) { r[0].Size = 5 }, fault.Mismatch, []int{0}, `"5" on rank 0`},
		"duplicate rank": {func(r []Options) { r[2].Rank = 1 }, fault.Invalid, []int{1}, "two processes claim rank 1"},
		"interface":      {func(r []Options) { r[3].Iface = "=nowhere0" }, fault.Invalid, []int{3}, `LBCOMM_IFACE="=nowhere0" matches none`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ranks := ranksOf(t, 4)
			c.spoil(ranks)
			_, errs := tryJoin(testkit.Context(t), t, ranks)
			requireFailure(t, errs, c.kind, c.ranks, c.text)
		})
	}
}

func TestBadOptionsFailAtOnce(t *testing.T) {
	for text, o := range map[string]Options{
		"1 to 65536 ranks, not 65537": {Size: 65537},
		"rank 2 is not among":         {Rank: 2, Size: 2},
		"set LBCOMM_ADDR":             {Size: 2},
		"want HOST:PORT":              {Size: 2, Addr: "node1"},
		"SLURM_STEP_NUM_TASKS":        {Launcher: "slurm"},
		"cannot open the rendezvous":  {Size: 2, Token: "t", Addr: "file:" + filepath.Join(t.TempDir(), "absent", "file")},
	} {
		_, err := Join(testkit.Context(t), o)
		e, ok := errors.AsType[*Error](err)
		require.True(t, ok, text)
		assert.Equal(t, fault.Invalid, e.Kind)
		assert.ErrorContains(t, err, text)
	}
}

func TestSecondJobAtOneAddressFailsAndSparesTheFirst(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	addrs := []string{freeAddr(t, "127.0.0.1")}
	if socket.HasAbstract {
		addrs = append(addrs, ranksOf(t, 1)[0].Addr)
	}
	for _, addr := range addrs {
		first, second := at(addr, ranksOf(t, 2)), at(addr, ranksOf(t, 2))
		second[0].Token, second[1].Token = "another", "another"
		await := watch(t, &first[0])
		wait := background(testkit.Context(t), t, first[0])
		await(1, "registered")
		_, errs := tryJoin(testkit.Context(t), t, second)
		requireFailure(t, errs[:1], fault.Invalid, []int{0}, "cannot open the rendezvous")
		requireFailure(t, errs[1:], fault.Invalid, []int{1}, "LBCOMM_TOKEN")
		assert.ErrorContains(t, errs[1], "rendezvous at "+addr)
		join(t, first[1:])
		assert.NoError(t, wait()[0])
	}
}

// pester opens connections to one of the test's own listeners that close at
// once, say too little, speak HTTP, or stay silent until the test ends.
func pester(t *testing.T, addr string) {
	for _, text := range []string{"close", "lbc", "GET / HTTP/1.1\r\n\r\n", "", "", ""} {
		conn, err := net.Dial("tcp", addr)
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		if text == "close" {
			conn.Close()
		} else {
			_, err = conn.Write([]byte(text))
			require.NoError(t, err)
		}
	}
}

func TestStrangersNeitherJoinNorDelay(t *testing.T) {
	ranks := at(freeAddr(t, "127.0.0.1"), ranksOf(t, 4))
	for i := range ranks {
		ranks[i].handshakeLimit = time.Hour // waiting for a stranger would be a hang
	}
	await := watch(t, &ranks[0])
	wait := background(testkit.Context(t), t, ranks[0])
	await(1, "registered")
	pester(t, ranks[0].Addr)
	jobs := join(t, ranks[1:])
	require.NoError(t, wait()[0])

	greet(jobs[1])
	pester(t, jobs[1].listeners[TCP].Addr().String())
	call(t, jobs[0], jobs[1].Rank, TCP)
	jobs[1].Close()
}

func TestStaleFileIsReplacedThenRemoved(t *testing.T) {
	ranks := ranksOf(t, 2)
	path := strings.TrimPrefix(ranks[0].Addr, "file:")
	await := watch(t, &ranks[0])
	ctx, cancel := context.WithCancel(testkit.Context(t))
	wait := background(ctx, t, ranks[0])
	await(1, "registered")
	stale, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.NotContains(t, string(stale), ranks[0].Token)
	cancel()
	require.Error(t, wait()[0])

	for _, leftover := range [][]byte{stale, nil} {
		require.NoError(t, os.WriteFile(path, leftover, 0o600))
		ranks[1].WarnAfter = 10 * time.Millisecond
		await = watch(t, &ranks[1])
		wait = background(testkit.Context(t), t, ranks[1])
		await(1, "cannot find rank 0")
		join(t, ranks[:1])
		require.NoError(t, wait()[0])
		left, err := os.ReadDir(filepath.Dir(path))
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestOtherFilesAreNotOverwritten(t *testing.T) {
	ranks := ranksOf(t, 2)[:1]
	path := strings.TrimPrefix(ranks[0].Addr, "file:")
	require.NoError(t, os.WriteFile(path, []byte("results"), 0o600))
	_, errs := tryJoin(testkit.Context(t), t, ranks)
	requireFailure(t, errs, fault.Invalid, []int{0}, "is not a rendezvous file")
	text, _ := os.ReadFile(path)
	assert.Equal(t, "results", string(text))

	_, errs = tryJoin(testkit.Context(t), t, at("file:"+t.TempDir(), ranks))
	requireFailure(t, errs, fault.Invalid, []int{0}, "is not a regular file")
}

func TestListenersKeepToThePortRange(t *testing.T) {
	ranks := ranksOf(t, 3)
	for i := range ranks {
		ranks[i].Ports = settings.Ports{First: 21000, Last: 21999}
	}
	jobs := join(t, ranks)
	for _, p := range jobs[0].Peers {
		assert.InDelta(t, 21499.5, p.port, 500)
	}
	taken := jobs[0].Peers[0].port
	ranks[1].Ports = settings.Ports{First: taken, Last: taken}
	_, errs := tryJoin(testkit.Context(t), t, ranks)
	requireFailure(t, errs, fault.Invalid, []int{1}, "LBCOMM_PORTS")
}

func TestBroadcastReplacesAddressAndToken(t *testing.T) {
	t.Setenv("WORLD_SIZE", "2") // with these, the job is known to be on one machine
	t.Setenv("LOCAL_WORLD_SIZE", "2")
	t.Setenv("RANK", "0")
	channel := make(chan string, 1)
	jobs := join(t, []Options{
		{Rank: 0, Size: 2, Broadcast: func(_ context.Context, m string) (string, error) { channel <- m; return m, nil }},
		{Rank: 1, Size: 2, Broadcast: func(context.Context, string) (string, error) { return <-channel, nil }},
	})
	assert.NotEmpty(t, jobs[0].options.Token)
	assert.Equal(t, jobs[0].options.Token, jobs[1].options.Token)
	assert.ErrorContains(t, jobs[0].CheckRejoin(), "cannot be replaced")
}

func TestLogsNameTheRankButNoToken(t *testing.T) {
	core, logs := observer.New(zap.DebugLevel)
	ranks := at(freeAddr(t, "127.0.0.1"), ranksOf(t, 2))
	ranks[0].Logger, ranks[1].Logger = zap.New(core), zap.New(core)
	stranger := ranks[1]
	stranger.Token = "another secret"
	wait := background(testkit.Context(t), t, ranks[0])
	_, errs := tryJoin(testkit.Context(t), t, []Options{stranger})
	require.ErrorContains(t, errs[0], "different token")
	join(t, ranks[1:])
	require.NoError(t, wait()[0])

	require.Eventually(t, func() bool { return logs.FilterMessage("turned a connection away").Len() > 0 }, testkit.Deadline, time.Millisecond)
	assert.NotContains(t, errs[0].Error(), "secret")
	for _, entry := range logs.All() {
		assert.NotContains(t, fmt.Sprint(entry.Message, entry.ContextMap()), "secret")
		assert.Contains(t, entry.ContextMap(), "rank", entry.Message)
	}
}

func TestRenumberedRanksShareTheLaunchersToken(t *testing.T) {
	t.Setenv("OMPI_COMM_WORLD_RANK", "0")
	t.Setenv("OMPI_COMM_WORLD_SIZE", "2")
	t.Setenv("OMPI_MCA_orte_precondition_transports", "from mpirun")
	ranks := ranksOf(t, 2)
	ranks[0].Token, ranks[1].Token = "", ""
	wait := background(testkit.Context(t), t, ranks[0])
	assert.Equal(t, "from mpirun", join(t, ranks[1:])[0].options.Token)
	assert.NoError(t, wait()[0])
}

func TestRanksOfDifferentJobsDoNotMix(t *testing.T) {
	t.Setenv("SLURM_STEP_NUM_TASKS", "3")
	for second, want := range map[string]string{"41": "", "42": `job id must be the same on all ranks, but is "4`} {
		t.Setenv("SLURM_JOB_ID", "41")
		t.Setenv("SLURM_PROCID", "0")
		ranks := ranksOf(t, 3)
		ranks[0].Size, ranks[1].Size = 0, 0 // rank 2 is numbered by hand
		await := watch(t, &ranks[0])
		wait := background(testkit.Context(t), t, ranks[0])
		await(1, "registered")
		t.Setenv("SLURM_JOB_ID", second)
		t.Setenv("SLURM_PROCID", "1")
		_, errs := tryJoin(testkit.Context(t), t, ranks[1:])
		errs = append(errs, wait()...)
		if want == "" {
			assert.NoError(t, errors.Join(errs...))
		} else {
			requireFailure(t, errs, fault.Mismatch, []int{0, 1}, want)
		}
	}
}

func TestAddressWithoutALauncherIsWarnedOf(t *testing.T) {
	o := Options{Addr: ranksOf(t, 1)[0].Addr}
	await := watch(t, &o)
	join(t, []Options{o})
	await(1, "set LBCOMM_RANK and LBCOMM_SIZE")
}

// BenchmarkJoin has one process do the work of the coordinator and of all the ranks.
func BenchmarkJoin(b *testing.B) {
	const n = 256
	ranks := at(freeAddr(b, "127.0.0.1"), ranksOf(b, n))
	for b.Loop() {
		for _, j := range join(b, ranks) {
			j.Close()
		}
	}
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/rank")
}
