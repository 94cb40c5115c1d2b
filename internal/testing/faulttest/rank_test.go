//go:build linux

package faulttest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// A rank is one process of a job. Ranks keep in step through notes on a board,
// which is a directory, so that they need nothing of the library under test.
type rank struct {
	*testing.T
	ctx      context.Context
	world    *engine.Comm
	me, size int
	process  int // me for the rank's first process, and size more for each that replaces it
	config   engine.Config
	log      *observer.ObservedLogs
	board    string
	meetings map[string]int // how many it has been to, by the ranks that were excused
	comms    []*engine.Comm
}

// The notes that any test may find.
const failure = "failure"

func pidOf(process int) string      { return fmt.Sprint("pid of ", process) }
func deathOf(process int) string    { return fmt.Sprint("death of ", process) }
func replacementOf(rank int) string { return fmt.Sprint("replacement of ", rank) }
func thawOf(process int) string     { return fmt.Sprint("thaw of ", process) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (r *rank) post(note, text string) {
	// A link appears with all its text at once.
	if err := os.Symlink("="+text, filepath.Join(r.board, note)); !os.IsExist(err) {
		assert.NoError(r, err)
	}
}

func (r *rank) posted(note string) bool { return exists(filepath.Join(r.board, note)) }

func (r *rank) await(note string) string {
	r.Helper()
	r.until(note, func() bool { return r.posted(note) })
	text, err := os.Readlink(filepath.Join(r.board, note))
	require.NoError(r, err)
	return text[1:]
}

func (r *rank) until(what string, holds func() bool) {
	r.Helper()
	for pause := 200 * time.Microsecond; !holds(); pause = min(2*pause, time.Duration(r.size)*2*time.Millisecond) {
		if r.ctx.Err() != nil || r.posted(failure) {
			r.Fatal("gave up waiting for", what)
		}
		time.Sleep(pause)
	}
}

// meet waits for all living ranks but the excused, which do not call it. Ranks may leave
// a meeting seconds apart, so a test that depends on who makes a call first must order them.
func (r *rank) meet(excused ...int) {
	r.Helper()
	without := fmt.Sprint(excused)
	r.meetings[without]++
	r.meetAt(fmt.Sprintf("meeting %d without %s", r.meetings[without], without), excused...)
}

// meetAt is meet for processes that have not all been to the same meetings.
func (r *rank) meetAt(meeting string, excused ...int) {
	r.Helper()
	arrival := func(rank int) string { return fmt.Sprintf("rank %d at %s", rank, meeting) }
	r.post(arrival(r.me), "")
	for rank := range r.size {
		if !slices.Contains(excused, rank) {
			r.until(arrival(rank), func() bool { return r.posted(arrival(rank)) || r.isDead(rank) })
		}
	}
}

// isDead reports whether a rank's process has died, and none is to replace it.
func (r *rank) isDead(rank int) bool {
	return r.posted(deathOf(rank)) && !r.posted(replacementOf(rank))
}

// die is SIGKILL. The job expects it, unless the test has failed.
func (r *rank) die() {
	if !r.Failed() {
		r.post(deathOf(r.process), "")
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

// replaceMe is the output on which the job starts a rank again, with the same environment.
const replaceMe = "replace me\n"

// beReplaced precedes die or freeze.
func (r *rank) beReplaced() {
	if !r.Failed() {
		r.post(replacementOf(r.me), "")
		fmt.Print(replaceMe)
	}
}

// takeOver finds out which process this is, and waits until the one that it replaces is dead or frozen.
func (r *rank) takeOver() {
	r.process = r.me
	for r.posted(pidOf(r.process)) {
		r.process += r.size
	}
	r.post(pidOf(r.process), strconv.Itoa(os.Getpid()))
	if r.isReplacement() {
		pid := r.pid(r.process - r.size)
		r.until("the earlier process to end", func() bool { return !exists(fmt.Sprint("/proc/", pid)) || allThreadsStopped(pid) })
	}
}

func (r *rank) isReplacement() bool { return r.process >= r.size }

func (r *rank) pid(process int) int {
	pid, err := strconv.Atoi(r.await(pidOf(process)))
	require.NoError(r, err)
	return pid
}

// exit ends the process without closing anything.
func (r *rank) exit() {
	if !r.Failed() {
		os.Exit(0)
	}
}

// freeze returns once another rank has called thaw.
func (r *rank) freeze() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	r.await(thawOf(r.process)) // this thread may be the last to stop
}

// frozen waits for a rank's first process to freeze, and returns its thaw, which also runs if the test fails.
func (r *rank) frozen(rank int) (thaw func()) {
	r.Helper()
	pid := r.pid(rank)
	process, err := os.FindProcess(pid) // a handle, which no later process can inherit
	require.NoError(r, err)
	r.until("a rank to freeze", func() bool { return allThreadsStopped(pid) })
	thaw = func() {
		r.post(thawOf(rank), "")
		_ = process.Signal(syscall.SIGCONT)
	}
	r.Cleanup(func() {
		if r.Failed() {
			thaw()
		}
		_ = process.Release()
	})
	return thaw
}

func allThreadsStopped(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	return threads != nil && !slices.ContainsFunc(threads, func(path string) bool {
		stat, _ := os.ReadFile(path)
		return !strings.Contains(string(stat), ") T ")
	})
}

// whileFrozen freezes a rank until all the others have run body. They meet first:
// a call can end on one rank while its last frame has yet to leave that process.
func (r *rank) whileFrozen(frozen int, body func()) {
	r.Helper()
	r.meet()
	if r.me == frozen {
		r.freeze()
		return
	}
	thaw := r.frozen(frozen)
	body()
	r.meet(frozen)
	thaw()
}

// keep closes a new communicator when the test ends.
func (r *rank) keep(c *engine.Comm, err error) *engine.Comm {
	r.Helper()
	require.NoError(r, err)
	r.comms = append(r.comms, c)
	return c
}

func (r *rank) closeAll() {
	for _, c := range r.comms {
		assert.NoError(r, c.Close())
	}
}

// dup returns a Dup of the world once every rank has its own.
func (r *rank) dup(name string, opts ...engine.CommOption) *engine.Comm {
	r.Helper()
	c := r.keep(r.world.Dup(r.ctx, append(opts, engine.WithName(name))...))
	r.meet()
	return c
}

// blames checks an error's sentinel, and the ranks at fault.
func (r *rank) blames(err, sentinel error, ranks ...int) {
	r.Helper()
	var failure *engine.OpError
	require.ErrorAs(r, err, &failure)
	require.ErrorIs(r, err, sentinel)
	require.Equal(r, ranks, failure.Ranks, "%v", err)
}

// works checks that c has the given world ranks, and that they can add.
func (r *rank) works(c *engine.Comm, members ...int) {
	r.Helper()
	require.Equal(r, members, membersOf(c))
	x, sum := slices.Repeat([]int{r.me}, 20_000), 0
	require.NoError(r, engine.AllReduce(r.ctx, c, x, x, engine.Sum))
	for _, member := range members {
		sum += member
	}
	require.Equal(r, []int{sum}, slices.Compact(x))
}

func membersOf(c *engine.Comm) (members []int) {
	for rank := range c.Size() {
		members = append(members, c.WorldRank(rank))
	}
	return members
}

// allBut returns the world's other ranks.
func (r *rank) allBut(gone ...int) (ranks []int) {
	for rank := range r.size {
		if !slices.Contains(gone, rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// guarded returns n elements, and a function after which any access to them is a crash.
func (r *rank) guarded(n int) (buf []float32, revoke func()) {
	memory, err := syscall.Mmap(-1, 0, 4*n, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	require.NoError(r, err)
	return elem.Slice[float32](memory), func() { assert.NoError(r, syscall.Mprotect(memory, syscall.PROT_NONE)) }
}

// here returns the caller's place as errors print it.
func here() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", filepath.Base(file), line)
}

func errorOf[T any](_ T, err error) error { return err }

// pick returns odd on one rank, and usual on the others.
func pick[T any](r *rank, rank int, odd, usual T) T {
	if r.me == rank {
		return odd
	}
	return usual
}

const (
	mebi = 1 << 20
	// aWhile is several rounds of the library's watchdog. Tests sleep for it to give
	// something that must not happen its chance.
	aWhile = 700 * time.Millisecond
)
