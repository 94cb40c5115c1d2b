package procs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// Spec describes a job.
type Spec struct {
	Program Program
	Size    int
	Args    []string
	// Env, if set, returns a rank's further variables, as KEY=value. They
	// override those that Start sets.
	Env func(rank int) []string
}

// Job is the processes of a job, by rank.
type Job []*Rank

// Start starts a job whose ranks meet in a file of the test's own. Those still
// running when the test ends are killed.
func Start(t testing.TB, spec Spec) Job {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	shared := []string{
		programVariable + "=" + spec.Program.name,
		jobenv.Size + "=" + strconv.Itoa(spec.Size),
		jobenv.Addr + "=file:" + filepath.Join(t.TempDir(), "rendezvous"),
		jobenv.Token + "=" + rand.Text(),
		"GORACE=atexit_sleep_ms=0 " + os.Getenv("GORACE"), // by default each exit takes a second
	}
	job := make(Job, spec.Size)
	for rank := range job {
		cmd := exec.Command(self, spec.Args...)
		cmd.Env = append(append(os.Environ(), shared...), jobenv.Rank+"="+strconv.Itoa(rank))
		if spec.Env != nil {
			cmd.Env = append(cmd.Env, spec.Env(rank)...)
		}
		job[rank] = startRank(t, rank, cmd)
	}
	return job
}

// Restart starts a rank's command again, with further variables, and puts the new
// process in its place. The old one is left as it is.
func (j Job) Restart(t testing.TB, rank int, env ...string) {
	t.Helper()
	first := j[rank].cmd
	cmd := exec.Command(first.Path, first.Args[1:]...)
	cmd.Env = slices.Concat(first.Env, env)
	j[rank] = startRank(t, rank, cmd)
	j[rank].cmd = first
}

// Wait waits for all ranks, and joins their errors.
func (j Job) Wait(ctx context.Context) error {
	var errs []error
	for _, r := range j {
		errs = append(errs, r.Wait(ctx))
	}
	return errors.Join(errs...)
}

// Rank is one process of a job.
type Rank struct {
	// Process takes the rank's signals.
	Process *os.Process

	rank   int
	cmd    *exec.Cmd // that of the rank's first process
	output transcript
	ended  chan struct{}
	exit   error // set before ended is closed
}

func startRank(t testing.TB, rank int, cmd *exec.Cmd) *Rank {
	t.Helper()
	r := &Rank{rank: rank, cmd: cmd, ended: make(chan struct{}), output: transcript{grown: make(chan struct{})}}
	cmd.Stdout, cmd.Stderr = &r.output, &r.output
	_, err := cmd.StdinPipe() // open until the rank or the test binary ends
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	r.Process = cmd.Process
	go func() {
		r.exit = cmd.Wait()
		close(r.ended)
	}()
	t.Cleanup(func() {
		_ = r.Process.Kill() // fails if the rank has ended
		<-r.ended
	})
	return r
}

// Output returns what the rank has written so far, to stdout and stderr together.
func (r *Rank) Output() string {
	text, _ := r.output.read()
	return text
}

// Wait waits for the rank to end. Unless it succeeded, the error quotes its
// output, and wraps an [exec.ExitError] or ctx's error.
func (r *Rank) Wait(ctx context.Context) error {
	select {
	case <-r.ended:
		return r.describe(r.exit)
	case <-ctx.Done():
		return r.describe(ctx.Err())
	}
}

// Await waits until the rank has written text.
func (r *Rank) Await(ctx context.Context, text string) error {
	for ended := false; ; {
		output, grown := r.output.read()
		if strings.Contains(output, text) {
			return nil
		}
		if ended {
			return r.describe(fmt.Errorf("ended without writing %q", text))
		}
		select {
		case <-grown:
		case <-r.ended:
			ended = true
		case <-ctx.Done():
			return r.describe(fmt.Errorf("waiting for %q: %w", text, ctx.Err()))
		}
	}
}

func (r *Rank) describe(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rank %d: %w; its output:\n%s", r.rank, err, r.Output())
}

// transcript collects a process's output.
type transcript struct {
	mu    sync.Mutex // guards the rest
	text  strings.Builder
	grown chan struct{} // closed and replaced by each write
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.grown)
	t.grown = make(chan struct{})
	return t.text.Write(p)
}

func (t *transcript) read() (text string, grown <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String(), t.grown
}
