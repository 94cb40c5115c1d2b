package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestNoDescendantIsLeft(t *testing.T) {
	// Each rank prints itself, a child, and a daemon in a session of its own.
	const family = `echo $$; sleep 600 & echo $!; (setsid sh -c 'echo $$; exec sleep 600' &); `
	for name, end := range map[string]func(job running, supervisor int) error{
		"ranks exit":        func(_ running, supervisor int) error { return syscall.Kill(supervisor, syscall.SIGTERM) },
		"launcher killed":   func(job running, _ int) error { return job.Process.Kill() },
		"its group killed":  func(job running, _ int) error { return syscall.Kill(-job.Process.Pid, syscall.SIGKILL) },
		"supervisor killed": func(_ running, supervisor int) error { return syscall.Kill(supervisor, syscall.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			cmd := shell(t, "-n 2", "trap 'exit 0' TERM; echo $PPID; "+family+"wait")
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			job := start(t, cmd)
			pids := job.readPIDs(8)
			supervisor := pids[0]
			require.NoError(t, end(job, supervisor))
			job.end()
			requireGone(t, slices.DeleteFunc(pids, func(pid int) bool { return pid == supervisor }))
		})
	}
}

func TestUserSignalsReachHandlersAndKillNobody(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	t.Parallel()
	rank := filepath.Join(t.TempDir(), "rank")
	const handler = "#!/bin/sh\nsleep 600 & trap 'echo saved; exit' USR1 USR2; echo $$; wait"
	require.NoError(t, os.WriteFile(rank, []byte(handler), 0o700))
	for _, wrapper := range []string{"sh -c 'RANK; echo wrapped'", `bash -c 'trap "echo wrapped" EXIT; setsid RANK; :'`} {
		if _, err := exec.LookPath(strings.Fields(wrapper)[0]); err != nil {
			t.Skip(err)
		}
		for _, sig := range []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2} {
			job := start(t, shell(t, "-n 2", strings.Replace(wrapper, "RANK", rank, 1)+" && echo unharmed"))
			job.readPIDs(2)
			job.signal(sig)
			status, rest := job.end()
			require.Zero(t, status, rest)
			require.Equal(t, 2, strings.Count(rest, "saved\n"), rest)
			require.Equal(t, 2, strings.Count(rest, "unharmed\n"), rest)
			require.Equal(t, sig == syscall.SIGUSR1, strings.Contains(rest, "lbcomm: rank 1: "), rest)
		}
	}
}

func TestKilledWhileOutputIsBlocked(t *testing.T) {
	job := start(t, shell(t, "-n 1", "echo $$; exec yes"))
	pids := job.readPIDs(1)
	eventually(t, func() bool { return state(pids[0]) == 'S' })
	job.signal(os.Kill)
	eventually(t, func() bool { return gone(pids[0]) })
	job.end()
}

// state returns a process's state letter, as ps shows it.
func state(pid int) byte {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(stat), ") ")
	return (rest + "X")[0]
}

func TestSuspendAndResume(t *testing.T) {
	job := start(t, shell(t, "-n 1", "echo $$; exec sleep 600"))
	rank := job.readPIDs(1)[0]
	job.signal(syscall.SIGTSTP)
	eventually(t, func() bool { return state(rank) == 'T' && state(job.Process.Pid) == 'T' })
	job.signal(syscall.SIGCONT)
	eventually(t, func() bool { return state(rank) == 'S' })
	job.signal(os.Interrupt)
	status, rest := job.end()
	require.Equal(t, 130, status)
	require.Equal(t, "lbcomm: rank 0 was killed by SIGINT\n", rest)
}

func TestLostOutputIsAFailure(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	require.NoError(t, err)
	defer full.Close()
	for _, cmd := range []*exec.Cmd{
		shell(t, "-n 1", "echo result"), tool(t, "bench", "barrier"), tool(t, "bench", "barrier", "--csv"), tool(t, "info"),
		tool(t, "report", "testdata/trace-v1.json", "-o", os.DevNull),
	} {
		var stderr strings.Builder
		cmd.Stdout, cmd.Stderr = full, &stderr
		require.NoError(t, cmd.Start())
		require.Equal(t, 1, wait(t, cmd), cmd.Args)
		require.Contains(t, stderr.String(), "no space left")
	}
}

func TestBinding(t *testing.T) {
	all := slices.Concat(cores.Find()...)
	if len(all) < 2 {
		t.Skip("binding needs two cores")
	}
	// The test confines the launcher to two cores, which must be all that it shares out.
	first, last := all[0][0], all[len(all)-1][0]
	masks := func(flags string) (got []string) {
		cmd := shell(t, flags, `echo $GOMAXPROCS $(grep Cpus_allowed_list /proc/$$/status | cut -f2)`)
		require.NoError(t, cores.Bound([]int{first, last}, func() error { got = succeed(t, cmd); return nil }))
		return got
	}
	both := strings.Fields(masks("-n 1 --bind none")[0])[1]
	require.Regexp(t, fmt.Sprintf("^%d[-,]%d$", min(first, last), max(first, last)), both)
	require.Equal(t, []string{"2 " + both}, masks("-n 1"))
	require.ElementsMatch(t, []string{fmt.Sprint("1 ", first), fmt.Sprint("1 ", last)}, masks("-n 2"))
	require.Equal(t, slices.Repeat([]string{"1 " + both}, 2), masks("-n 2 --bind None"))
	require.Equal(t, slices.Repeat([]string{"1 " + both}, 3), masks("-n 3"))
	require.ElementsMatch(t, slices.Repeat([]string{fmt.Sprint("1 ", first), fmt.Sprint("1 ", last)}, 2), masks("-n 4"))
}
