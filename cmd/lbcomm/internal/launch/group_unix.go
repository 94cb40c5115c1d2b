//go:build unix

package launch

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// group is a process group, which the first member leads. Only one may be live
// at a time, since it reaps all children of this process.
type group struct {
	members     []*os.Process
	killOrphans func()
}

// start adds a member. All are started before watch, so the leader's id stays valid.
func (g *group) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	if len(g.members) > 0 {
		cmd.SysProcAttr.Pgid = g.members[0].Pid
	} else {
		g.killOrphans = adoptOrphans()
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	g.members = append(g.members, cmd.Process)
	return nil
}

// watch returns the members' exits in order, and closes the channel after the last.
func (g *group) watch() <-chan exit {
	exits := make(chan exit, len(g.members))
	go func() {
		defer close(exits)
		running := map[int]int{}
		for i, member := range g.members {
			running[member.Pid] = i
		}
		for len(running) > 0 {
			var status syscall.WaitStatus
			pid, err := syscall.Wait4(-1, &status, 0, nil)
			if err != nil && !errors.Is(err, syscall.EINTR) {
				return
			}
			if i, ok := running[pid]; ok {
				delete(running, pid)
				e := exitOf(status)
				e.member = i
				exits <- e
			}
		}
	}()
	return exits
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
	if len(g.members) == 0 {
		return
	}
	id := g.members[0].Pid
	signals := []os.Signal{sig}
	if endsJob(sig) {
		signals = append(signals, syscall.SIGCONT) // a stopped rank would never act on it
	}
	strays := slices.DeleteFunc(slices.Clone(g.members), func(member *os.Process) bool {
		now, err := unix.Getpgid(member.Pid)
		return err != nil || now == id
	})
	for _, sig := range signals {
		_ = syscall.Kill(-id, sig.(syscall.Signal))
		for _, member := range strays {
			_ = member.Signal(sig)
		}
	}
}

// sweep kills what the members, which have exited, left behind.
func (g *group) sweep() {
	if len(g.members) > 0 {
		_ = syscall.Kill(-g.members[0].Pid, syscall.SIGKILL)
		g.killOrphans()
	}
}
