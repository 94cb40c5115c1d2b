//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// shell returns `lbcomm run flags sh -c script`.
func shell(t *testing.T, flags, script string) *exec.Cmd {
	return tool(t, slices.Concat([]string{"run"}, strings.Fields(flags), []string{"sh", "-c", script})...)
}

// running is a launcher whose stdout and stderr the test reads as they come.
type running struct {
	*exec.Cmd
	t      *testing.T
	output *bufio.Reader
}

func start(t *testing.T, cmd *exec.Cmd) running {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	defer w.Close()
	require.NoError(t, r.SetReadDeadline(time.Now().Add(testkit.Deadline)))
	cmd.Stdout, cmd.Stderr = w, w
	require.NoError(t, cmd.Start())
	return running{cmd, t, bufio.NewReader(r)}
}

func (r running) read(n int) (got []string) {
	for range n {
		line, err := r.output.ReadString('\n')
		require.NoError(r.t, err, got)
		got = append(got, strings.TrimSuffix(line, "\n"))
	}
	return got
}

func (r running) readPIDs(n int) (pids []int) {
	for _, line := range r.read(n) {
		pid, err := strconv.Atoi(line)
		require.NoError(r.t, err)
		pids = append(pids, pid)
	}
	return pids
}

func (r running) signal(sig os.Signal) { require.NoError(r.t, r.Process.Signal(sig)) }

// end waits for the launcher, and for its supervisor, which shares its output.
func (r running) end() (status int, rest string) {
	text, err := io.ReadAll(r.output)
	require.NoError(r.t, err)
	return wait(r.t, r.Cmd), string(text)
}

func gone(pid int) bool { return syscall.Kill(pid, 0) != nil }

func requireGone(t *testing.T, pids []int) {
	for _, pid := range pids {
		require.True(t, gone(pid), "process %d is left", pid)
	}
}

func eventually(t *testing.T, condition func() bool) {
	require.Eventually(t, condition, testkit.Deadline, 5*time.Millisecond)
}

func TestEnvironment(t *testing.T) {
	const script = `echo $LBCOMM_RANK/$LBCOMM_SIZE $LBCOMM_LOCAL_RANK/$LBCOMM_LOCAL_SIZE $LBCOMM_ADDR ${LBCOMM_TOKEN-none} ${LBCOMM_LISTEN_FD-none}`
	jobs := make([][]string, 2)
	for i := range jobs {
		cmd := shell(t, "-n 2", script)
		cmd.Env = append(cmd.Env, "LBCOMM_RANK=7", "LBCOMM_LISTEN_FD=9", "LBCOMM_TOKEN=outer")
		got := slices.Sorted(slices.Values(succeed(t, cmd)))
		jobs[i] = strings.Fields(got[0])
		require.Regexp(t, `^0/2 0/2 127\.0\.0\.1:\d+ \w{26} 3$`, got[0])
		require.Equal(t, fmt.Sprintf("1/2 1/2 %s %s none", jobs[i][2], jobs[i][3]), got[1])
	}
	require.NotEqual(t, jobs[0][3], jobs[1][3], "each job has its own token")

	const node = "-n 2 --nodes 3 --node-rank 1 --addr file:meet"
	require.ElementsMatch(t, []string{"2/6 0/2 file:meet none none", "3/6 1/2 file:meet none none"}, succeed(t, shell(t, node, script)))
	cmd := shell(t, node, "echo $LBCOMM_TOKEN")
	cmd.Env = append(cmd.Env, "LBCOMM_TOKEN=shared")
	require.Equal(t, []string{"shared", "shared"}, succeed(t, cmd))
}

func TestUsersGOMAXPROCSStands(t *testing.T) {
	cmd := shell(t, "-np 2", "echo $GOMAXPROCS")
	cmd.Env = append(cmd.Env, "GOMAXPROCS=37")
	require.Equal(t, []string{"37", "37"}, succeed(t, cmd))
}

func TestArgumentsBelongToTheProgram(t *testing.T) {
	args := []string{"-n", "5", "--tag", "--help", "--", "", "a b", "\xff"}
	require.Equal(t, args, succeed(t, tool(t, append([]string{"run", "-n", "1", "sh", "-c", `printf '%s\n' "$@"`, "sh"}, args...)...)))
}

func TestStdinGoesToRankZero(t *testing.T) {
	cmd := shell(t, "-n 3 --tag", "cat")
	cmd.Stdin = strings.NewReader("one\ntwo")
	require.Equal(t, []string{"[0] one", "[0] two"}, succeed(t, cmd))
}

func TestLinesStayWhole(t *testing.T) {
	const long = 1_000_000
	got := finish(t, shell(t, "-n 3 --tag", fmt.Sprintf(
		`for i in 1 2; do head -c %d /dev/zero | tr '\0' $LBCOMM_RANK; echo; done; printf un; printf error >&2; printf ended`, long)))
	var want []string
	for rank := range 3 {
		line := fmt.Sprintf("[%d] %s", rank, strings.Repeat(strconv.Itoa(rank), long))
		want = append(want, line, line, fmt.Sprintf("[%d] unended", rank))
	}
	require.True(t, slices.Equal(want, slices.Sorted(slices.Values(lines(got.stdout)))), "lines were broken")
	require.ElementsMatch(t, []string{"[0] error", "[1] error", "[2] error"}, lines(got.stderr))
}

func TestProgressBarIsShownAsItGoes(t *testing.T) {
	cmd := shell(t, "-n 1", `printf '\r1%%\r2%%' >&2; read line; echo done`)
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	job := start(t, cmd)
	shown := make([]byte, 6)
	_, err = io.ReadFull(job.output, shown)
	require.NoError(t, err)
	require.Equal(t, "\r1%\r2%", string(shown))
	require.NoError(t, stdin.Close())
	_, rest := job.end()
	require.Equal(t, "\ndone\n", rest)
}

func TestLeadingZerosAreDecimal(t *testing.T) {
	got := succeed(t, shell(t, "-n 010 --nodes 010 --node-rank 09 --addr file:meet", "echo $LBCOMM_RANK/$LBCOMM_SIZE"))
	require.Len(t, got, 10)
	require.Contains(t, got, "99/100")
}

func TestClosedOutputEndsTheJob(t *testing.T) {
	cmd := shell(t, "-n 2", "exec yes")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	require.NoError(t, stdout.Close())
	require.Equal(t, 128+int(syscall.SIGPIPE), wait(t, cmd))
}

func TestProgramThatCannotRun(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	got := finish(t, tool(t, "run", "-n", "2", path))
	require.Equal(t, 126, got.status)
	require.Contains(t, got.stderr, "permission denied")
}

// afterRankOne has rank 1 run first, and lets the others go on once it has been reaped.
func afterRankOne(t *testing.T, first string) string {
	return fmt.Sprintf(`f='%s/pid'
if [ $LBCOMM_RANK = 1 ]; then echo $$ >"$f"; %s; fi
until [ -s "$f" ] && ! kill -0 $(cat "$f") 2>/dev/null; do sleep 0.02; done
`, t.TempDir(), first)
}

func TestFirstFailureStopsTheJob(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	t.Parallel()
	job := start(t, shell(t, "-n 4", afterRankOne(t, "exit 7")+`case $LBCOMM_RANK in
0) echo $$; exit 9;;
2) echo $$; exec sleep 600;;
3) trap '' TERM; sleep 600 & echo $!; wait;;
esac`))
	pids := job.readPIDs(3)
	status, rest := job.end()
	require.Equal(t, 7, status)
	require.Equal(t, "lbcomm: rank 1 exited with status 7\n", rest)
	requireGone(t, pids)
}

func TestKilledRank(t *testing.T) {
	got := finish(t, shell(t, "-n 2", afterRankOne(t, "kill -KILL $$")+"echo peer lost >&2; exit 1"))
	require.Equal(t, outcome{137, "", "peer lost\nlbcomm: rank 1 was killed by SIGKILL\n"}, got)
}

func TestKeepGoing(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	t.Parallel()
	// Without the flag, the job would be stopped after two seconds.
	got := finish(t, shell(t, "-n 2 --keep-going", afterRankOne(t, "exit 7")+"sleep 3; echo finished"))
	require.Equal(t, outcome{7, "finished\n", "lbcomm: rank 1 exited with status 7\n"}, got)
}

func TestSignalsAreForwarded(t *testing.T) {
	for name, sig := range map[string]os.Signal{"INT": os.Interrupt, "TERM": syscall.SIGTERM, "USR2": syscall.SIGUSR2} {
		job := start(t, shell(t, "-n 2", "exec 2>/dev/null; trap 'echo saved; exit 0' "+name+"; echo $$; while :; do sleep 0.05; done"))
		job.readPIDs(2)
		job.signal(sig)
		status, rest := job.end()
		require.Zero(t, status, name)
		require.Equal(t, "saved\nsaved\n", rest, name)
	}
}

func TestSecondInterruptKills(t *testing.T) {
	job := start(t, shell(t, "-n 2", "trap 'echo no' INT; echo $$; while :; do sleep 0.05; done"))
	pids := job.readPIDs(2)
	job.signal(os.Interrupt)
	require.Equal(t, []string{"no", "no"}, job.read(2))
	job.signal(os.Interrupt)
	status, _ := job.end()
	require.Equal(t, 137, status)
	requireGone(t, pids)
}

func TestStatusAndKilledLauncher(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	t.Parallel()
	temp := t.TempDir()
	cmd := tool(t, "run", "-n", "4", "./testdata/rank")
	cmd.Env = append(cmd.Env, "TMPDIR="+temp)
	job := start(t, cmd)
	pids := job.readPIDs(4)

	want := []string{
		"lbcomm: rank 0: waiting", "lbcomm: rank 0: as rank 0",
		"lbcomm: rank 1: waiting", "lbcomm: rank 1: as rank 1",
		"lbcomm: rank 2: exited with status 0",
		"lbcomm: rank 3: not responding (stopped, or not between Init and Close)",
	}
	job.signal(syscall.SIGUSR1)
	require.Equal(t, want, job.read(len(want)))

	job.signal(os.Kill)
	job.end()
	requireGone(t, pids)
	requireEmptyDir(t, temp)
}

func TestInterruptedBuild(t *testing.T) {
	bin, temp := t.TempDir(), t.TempDir()
	const slowGo = "#!/bin/sh\ntouch \"$GOTMPDIR/work\"; echo $$; exec sleep 600\n"
	require.NoError(t, os.WriteFile(filepath.Join(bin, "go"), []byte(slowGo), 0o700))
	for _, sig := range []os.Signal{os.Interrupt, os.Kill} {
		cmd := tool(t, "run", "-n", "2", "./testdata/rank")
		cmd.Env = append(cmd.Env, "TMPDIR="+temp, "PATH="+bin+":"+os.Getenv("PATH"))
		job := start(t, cmd)
		pids := job.readPIDs(1)
		job.signal(sig)
		status, _ := job.end()
		require.NotZero(t, status)
		requireGone(t, pids)
		requireEmptyDir(t, temp)
	}
}
