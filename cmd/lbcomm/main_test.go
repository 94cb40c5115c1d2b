package main

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// asTool makes the test binary behave as lbcomm.
const asTool = "TEST_AS_LBCOMM"

func TestMain(m *testing.M) {
	if os.Getenv(asTool) != "" {
		main()
		return
	}
	_ = flag.Set("test.parallel", "8") // the tests mostly sleep; the command line overrides it
	testkit.Main(m)
}

// tool returns the command `lbcomm args...`.
func tool(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(testkit.Context(t), self, args...)
	cmd.Env = append(os.Environ(), asTool+"=1", "GORACE=atexit_sleep_ms=0", "GOMAXPROCS=")
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

type outcome struct {
	status         int
	stdout, stderr string
}

func finish(t *testing.T, cmd *exec.Cmd) outcome {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(t, cmd.Start())
	return outcome{wait(t, cmd), stdout.String(), stderr.String()}
}

func wait(t *testing.T, cmd *exec.Cmd) (status int) {
	if err := cmd.Wait(); err != nil {
		require.ErrorAs(t, err, new(*exec.ExitError))
	}
	return cmd.ProcessState.ExitCode()
}

// succeed returns the lines that cmd prints.
func succeed(t *testing.T, cmd *exec.Cmd) []string {
	got := finish(t, cmd)
	require.Zero(t, got.status, got.stderr)
	require.Empty(t, got.stderr)
	return lines(got.stdout)
}

func lines(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }

func TestVersion(t *testing.T) {
	require.Contains(t, succeed(t, tool(t, "--version"))[0], runtime.Version())
}

func TestCompletion(t *testing.T) {
	require.Contains(t, succeed(t, tool(t, "completion", "bash"))[0], "completion")
	require.Subset(t, lines(finish(t, tool(t, "__complete", "run", "--bind", "")).stdout), []string{"cores", "none"})
}

func TestBadCommandLines(t *testing.T) {
	requireRefused(t, map[string]string{
		"rnu":                                    "Did you mean this?",
		"run -n 2":                               "no PROGRAM",
		"run prog -n 2":                          "no -n",
		"run -n 0 prog":                          "-n 0: want 1 to 4096",
		"run -n 100000 prog":                     "-n 100000: want 1 to 4096",
		"run -n two prog":                        `invalid argument "two"`,
		"run -n 2 --bind numa prog":              `--bind "numa": want cores or none`,
		"run -n 2 --restarts -1 prog":            "--restarts -1: want 0 or more",
		"run -n 2 --nodes 0 prog":                "--nodes 0: want 1 to",
		"run -n 64 --nodes 1025 --node-rank 0 p": "--nodes 1025: want 1 to 1024",
		"run -n 2 --nodes 2 prog":                "needs --node-rank",
		"run -n 2 --node-rank 1 prog":            "--node-rank 1: want 0 to 0",
		"run -n 2 --addr localhost prog":         "want HOST:PORT",
		"run -n 2 --addr localhost:0 prog":       "want a port from 1",
		"run -n 2 --addr file: prog":             "want HOST:PORT",
		"run -n 2 --nodes 2 --node-rank 1 p":     "needs --addr",
	})
}

func TestEveryNumericFlagIsDecimal(t *testing.T) {
	for _, cmd := range rootCommand().Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Set("010") == nil {
				require.Regexp(t, `^0?10( B)?$`, flag.Value.String(), flag.Name)
			}
		})
	}
}

func TestRespell(t *testing.T) {
	for typed, want := range map[string]string{
		"":                                   "",
		"-version":                           "-version",
		"run -tag -np 2 prog -np 3 -tag":     "run --tag --ranks 2 prog -np 3 -tag",
		"run -n4 -bind=none -- -tag":         "run -n4 --bind=none -- -tag",
		"run -addr -tag -help":               "run --addr -tag --help",
		"bench allreduce -np 4 -op max -b8K": "bench allreduce --ranks 4 --op max -b8K",
	} {
		require.Equal(t, want, strings.Join(respell(rootCommand(), strings.Fields(typed)), " "))
	}
}

// requireRefused checks that each command line gets its error.
func requireRefused(t *testing.T, errorsByLine map[string]string) {
	for line, want := range errorsByLine {
		got := finish(t, tool(t, strings.Fields(line)...))
		require.Equal(t, 2, got.status, line)
		require.Contains(t, got.stderr, want, line)
	}
}

func TestMissingProgram(t *testing.T) {
	got := finish(t, tool(t, "run", "-n", "2", "./missing"))
	require.Equal(t, 127, got.status)
	require.Contains(t, got.stderr, `"./missing" not found`)
}

func TestGoSource(t *testing.T) {
	t.Parallel()
	const hello = "package main\nfunc main() { println(\"hello\") }\n"
	for _, c := range []struct {
		source, program string
		status          int
		want            string
	}{
		{hello, ".", 0, "hello\nhello\n"},
		{hello, "main.go", 0, "hello\nhello\n"},
		{"package main\nfunc main() { oops }\n", ".", 1, "undefined: oops"},
		{"package library\n", ".", 1, "does not build as a Go main package"},
	} {
		module, temp := t.TempDir(), t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(module, "go.mod"), []byte("module hello\n"), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(module, "main.go"), []byte(c.source), 0o600))
		cmd := tool(t, "run", "-n", "2", filepath.Join(module, c.program))
		cmd.Env = append(cmd.Env, "TMPDIR="+temp, "TMP="+temp)
		got := finish(t, cmd)
		require.Equal(t, c.status, got.status, got.stderr)
		require.Contains(t, got.stderr, c.want)
		requireEmptyDir(t, temp)
	}
}

func requireEmptyDir(t *testing.T, dir string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}
