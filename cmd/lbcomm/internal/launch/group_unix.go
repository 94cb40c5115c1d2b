//go:build unix

package launch

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// group is the ranks' processes. Only one may be live at a time, since it reaps all children of this process.
type group struct {
	// apart gives each member a process group of its own, so that it can be replaced with
	// all its children. Otherwise the first member leads one for all.
	apart       bool
	killOrphans func()

	mu      sync.Mutex // guards what follows, and is held while a process starts
	members []member
	running map[int]int // the index of each process id
}

type member struct {
	*os.Process
	pgid int // 0 once nobody is left in the process group, whose id may then be reused
}

// start adds the next member, or replaces one that has exited. Unless they are apart,
// all are started before wait, so the leader's id stays valid.
func (g *group) start(index int, cmd *exec.Cmd) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	switch {
	case len(g.members) == 0:
		g.killOrphans, g.running = adoptOrphans(), map[int]int{}
	case !g.apart:
		cmd.SysProcAttr.Pgid = g.members[0].pgid
	case index < len(g.members):
		// What is left may hold the rank's memory, or be the rank itself, whose wrapper has died.
		g.members[index].signalGroup(syscall.SIGKILL)
		g.members[index].pgid = 0
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	m := member{cmd.Process, cmp.Or(cmd.SysProcAttr.Pgid, cmd.Process.Pid)}
	g.running[m.Pid] = index
	if index == len(g.members) {
		g.members = append(g.members, m)
		return nil
	}
	_ = g.members[index].Release() // it fails only on Windows
	g.members[index] = m
	return nil
}

// wait returns the next exit. A member must be running.
func (g *group) wait() exit {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, 0, nil) // with a child to wait for, it fails only if interrupted
		if index, ok := g.reaped(pid); ok {
			e := exitOf(status)
			e.member = index
			return e
		}
	}
}

// reaped returns which member a child was, if any.
func (g *group) reaped(pid int) (index int, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	index, ok = g.running[pid]
	delete(g.running, pid)
	if ok && g.apart && errors.Is(syscall.Kill(-pid, 0), syscall.ESRCH) {
		g.members[index].pgid = 0
	}
	return index, ok
}

func (m member) signalGroup(sig os.Signal) {
	if m.pgid != 0 {
		_ = syscall.Kill(-m.pgid, sig.(syscall.Signal))
	}
}

// signalGroups sends sig to each process group once.
func (g *group) signalGroups(sig os.Signal) {
	for i, m := range g.members {
		if i == 0 || g.apart {
			m.signalGroup(sig)
		}
	}
}

func exitOf(status syscall.WaitStatus) exit {
	if sig := status.Signal(); status.Signaled() {
		return exit{status: signalStatus(sig), signal: cmp.Or(unix.SignalName(sig), sig.String()), at: time.Now()}
	}
	return exit{status: status.ExitStatus(), at: time.Now()}
}

// signal sends sig to the members and their children, as a terminal would.
// Errors only say that a process has already gone.
func (g *group) signal(sig os.Signal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	signals := []os.Signal{sig}
	if endsJob(sig) {
		signals = append(signals, syscall.SIGCONT) // a stopped rank would never act on it
	}
	strays := slices.DeleteFunc(slices.Clone(g.members), func(m member) bool {
		now, err := unix.Getpgid(m.Pid)
		return err != nil || now == m.pgid
	})
	for _, sig := range signals {
		g.signalGroups(sig)
		for _, m := range strays {
			_ = m.Signal(sig)
		}
	}
}

// sweep kills what the members, which have exited, left behind.
func (g *group) sweep() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.members) > 0 {
		g.signalGroups(syscall.SIGKILL)
		g.killOrphans()
	}
}
