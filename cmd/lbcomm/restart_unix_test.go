//go:build unix

package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// countingLives begins a script in which $life counts the rank's processes, from 1.
func countingLives(t *testing.T) string {
	return fmt.Sprintf(`f='%s'/$LBCOMM_RANK; echo >>"$f"; life=$(($(wc -l <"$f")))
`, t.TempDir())
}

func TestRestartedRankIsAsTheFirst(t *testing.T) {
	// Once both ranks have died, no process is left to lead a process group.
	cmd := shell(t, "-n 2 --tag --restarts 4", countingLives(t)+`
echo $LBCOMM_RANK $LBCOMM_ADDR $LBCOMM_TOKEN $LBCOMM_LISTEN_FD $GOMAXPROCS $(grep -s Cpus_allowed_list /proc/self/status)
[ $life = 1 ] && kill -KILL $$; [ $life = 3 ]`)
	got := finish(t, cmd)
	require.Zero(t, got.status, got.stderr)
	printed := slices.Sorted(slices.Values(lines(got.stdout)))
	assert.Len(t, printed, 6)
	assert.Len(t, slices.Compact(printed), 2)
	for _, want := range []string{
		"lbcomm: rank 0 was killed by SIGKILL; restart ", "lbcomm: rank 1 exited with status 1; restart ", "restart 1 of 4\n", "restart 4 of 4\n",
	} {
		assert.Contains(t, got.stderr, want)
	}
}

func TestRestartsRunOut(t *testing.T) {
	got := finish(t, shell(t, "-n 2 --restarts 1", countingLives(t)+"[ $LBCOMM_RANK = 0 ] || exit $((6+life))"))
	assert.Equal(t, 8, got.status)
	assert.ElementsMatch(t, []string{
		"lbcomm: rank 1 exited with status 7; restart 1 of 1", "lbcomm: rank 1 exited with status 8 with no restart left",
	}, lines(got.stderr))
}

func TestInitWaitsForARestart(t *testing.T) {
	for rank := range 2 {
		got := finish(t, shell(t, "-n 2 --restarts 1", countingLives(t)+fmt.Sprintf("[ $LBCOMM_RANK$life = %d1 ] && exit 7; exec %s", rank, joiner(t))))
		require.Zero(t, got.status, got.stderr)
		assert.Contains(t, got.stdout, "barrier,2,")
	}
}

func TestRestartEndsWhatTheRankLeft(t *testing.T) {
	job := start(t, shell(t, "-n 1 --restarts 5", countingLives(t)+"sleep 600 & echo $!; [ $life = 1 ] && exit 7; wait"))
	first := job.read(3)
	slices.Sort(first)
	require.Equal(t, "lbcomm: rank 0 exited with status 7; restart 1 of 5", first[2])
	var pids [2]int
	_, err := fmt.Sscan(first[0]+" "+first[1], &pids[0], &pids[1])
	require.NoError(t, err)
	eventually(t, func() bool { return gone(pids[0]) != gone(pids[1]) })

	job.signal(syscall.SIGTERM) // reaches the new process, which is then not restarted
	status, rest := job.end()
	assert.Equal(t, 128+int(syscall.SIGTERM), status)
	assert.Equal(t, "lbcomm: rank 0 was killed by SIGTERM\n", rest)
	requireGone(t, pids[:])
}

func startNode(t *testing.T, node int, flags, script string) running {
	cmd := shell(t, fmt.Sprint("-n 1 --node-rank ", node, " ", flags), script)
	cmd.Env = append(cmd.Env, "LBCOMM_TOKEN=shared")
	return start(t, cmd)
}

// onNodes runs a script as one rank on each node, and returns their statuses and all that they print.
func onNodes(t *testing.T, nodes int, flags, script string) (statuses []int, output string) {
	var jobs []running
	for node := range nodes {
		jobs = append(jobs, startNode(t, node, fmt.Sprint("--nodes ", nodes, " ", flags), script))
	}
	for _, job := range jobs {
		status, text := job.end()
		statuses, output = append(statuses, status), output+text
	}
	return statuses, output
}

func TestNodesShareTheRestarts(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0") // the launchers leave the job's own port alone
	require.NoError(t, err)
	defer listener.Close()
	dir := t.TempDir()
	for _, addr := range []string{listener.Addr().String(), "file:" + filepath.Join(dir, "meet")} {
		statuses, output := onNodes(t, 3, "--restarts 4 --addr "+addr, "echo started; exit 7")
		assert.Equal(t, []int{7, 7, 7}, statuses)
		assert.Equal(t, 3+4, strings.Count(output, "started\n"), output)
		for n := range 4 {
			assert.Contains(t, output, fmt.Sprintf("restart %d of 4\n", n+1))
		}
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestOtherNodesLearnThatNoRestartIsLeft(t *testing.T) {
	t.Parallel()
	flags := "--restarts 1 --addr file:" + filepath.Join(t.TempDir(), "meet")
	statuses, output := onNodes(t, 3, flags, "[ $LBCOMM_RANK = 1 ] && exit 7; "+joiner(t)+"; exit 0")
	assert.Equal(t, []int{0, 7, 0}, statuses)
	assert.Equal(t, 2, strings.Count(output, "init: rank 1 exited with status 7 with no restart left"), output)
}

func TestNodeCountsAloneWithoutNodeZero(t *testing.T) {
	flags := "--nodes 2 --restarts 2 --addr file:" + filepath.Join(t.TempDir(), "meet")
	first := startNode(t, 0, flags, "echo $$; exec sleep 600")
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	second := startNode(t, 1, flags, countingLives(t)+"[ $life = 2 ] && read line <'"+fifo+"'; exit 7")
	require.Equal(t, []string{"lbcomm: rank 1 exited with status 7; restart 1 of 2"}, second.read(1))
	first.readPIDs(1)
	first.signal(os.Kill)
	first.end()
	require.NoError(t, os.WriteFile(fifo, []byte("\n"), 0o600))
	status, rest := second.end()
	assert.Equal(t, 7, status)
	assert.Contains(t, rest, "restart 2 of 2, by this node's count")
	assert.Contains(t, rest, "with no restart left")
}

func TestNodeThatWasStoppedMayComeBack(t *testing.T) {
	flags := "--nodes 2 --restarts 1 --addr file:" + filepath.Join(t.TempDir(), "meet")
	first := startNode(t, 0, flags, "exec "+joiner(t))
	evicted := startNode(t, 1, flags, countingLives(t)+"[ $life = 2 ] && exec sleep 600; exit 7")
	require.Contains(t, evicted.read(1)[0], "restart 1 of 1") // so the launchers have met
	evicted.signal(syscall.SIGTERM)
	evicted.end()
	for _, job := range []running{startNode(t, 1, flags, "exec "+joiner(t)), first} {
		status, output := job.end()
		assert.Zero(t, status, output)
	}
}

// Node 1 starts its next job while node 0 is still in the first.
func TestNextJobAtTheAddressHasItsOwnRestarts(t *testing.T) {
	t.Parallel()
	flags := "--nodes 2 --restarts 1 --addr file:" + filepath.Join(t.TempDir(), "meet")
	first := startNode(t, 0, flags, "exec sleep 600")
	startNode(t, 1, flags, "exit 7").end()
	next := startNode(t, 1, flags, countingLives(t)+"echo $life; [ $life = 2 ] && exec "+joiner(t)+"; exit 7")
	require.Equal(t, []string{"1"}, next.read(1))
	first.signal(syscall.SIGTERM)
	first.end()
	for _, job := range []running{startNode(t, 0, flags, "exec "+joiner(t)), next} {
		status, output := job.end()
		assert.Zero(t, status, output)
	}
}
