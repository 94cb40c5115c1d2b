package launch

import (
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// adoptOrphans makes this process the parent of every descendant whose own parent
// dies, daemons too. kill ends all children that it has gained since, and theirs.
func adoptOrphans() (kill func()) {
	// If this is refused, the process group still reaches all but daemons.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	// A shell can leave us children of its own, as for > >(tee log).
	spared := children()
	return func() {
		for {
			killed := slices.DeleteFunc(children(), func(pid int) bool {
				return slices.Contains(spared, pid) || syscall.Kill(pid, syscall.SIGKILL) != nil
			})
			if len(killed) == 0 {
				return
			}
			for _, pid := range killed {
				_, _ = syscall.Wait4(pid, nil, 0, nil) // if interrupted, the next round finds it
			}
		}
	}
}

func children() []int {
	if !isChild(unix.P_ALL, 0) {
		return nil
	}
	return slices.DeleteFunc(allProcesses(), func(pid int) bool { return !isChild(unix.P_PID, pid) })
}

func allProcesses() []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isChild asks the kernel whether such a child exists, without reaping it.
func isChild(idType, id int) bool {
	return unix.Waitid(idType, id, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
}
