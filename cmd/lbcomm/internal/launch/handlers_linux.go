package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// signalHandlers sends sig to those of the members and their descendants that
// handle it. It would kill the others, such as a shell that only wraps a rank.
func (*group) signalHandlers(sig os.Signal) {
	offspring := map[int][]int{}
	for _, pid := range allProcesses() {
		parent, _ := strconv.Atoi(statusField(pid, "PPid"))
		offspring[parent] = append(offspring[parent], pid)
	}
	// Orphans are this process's children too.
	for pending := offspring[os.Getpid()]; len(pending) > 0; pending = pending[1:] {
		pid := pending[0]
		pending = append(pending, offspring[pid]...)
		delete(offspring, pid) // a reused id could close a cycle
		if handles(pid, sig.(syscall.Signal)) {
			_ = syscall.Kill(pid, sig.(syscall.Signal)) // it may have gone
		}
	}
}

func handles(pid int, sig syscall.Signal) bool {
	mask, _ := strconv.ParseUint(statusField(pid, "SigCgt"), 16, 64)
	catches := func(sig syscall.Signal) bool { return mask&(1<<(sig-1)) != 0 }
	// With a trap on EXIT, bash catches every fatal signal, only to run the trap and
	// die. No script traps SIGVTALRM, so a handler for that one shows such a shell.
	program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	isBash := strings.HasPrefix(filepath.Base(program), "bash")
	return catches(sig) && (!isBash || !catches(syscall.SIGVTALRM))
}

// statusField returns "" for a process that has gone.
func statusField(pid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}
