package launcher

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
)

// maxAncestors bounds a walk that reused process ids could make endless.
const maxAncestors = 64

// lineage reads a process's ancestry from Linux's /proc. What cannot be read is left out.
type lineage struct {
	proc fs.FS
	// processes returns this process and then its ancestors, from the youngest.
	processes func() []process
}

type process struct {
	pid int
	env map[string]string // as it was started with
}

func newLineage(proc fs.FS) lineage {
	l := lineage{proc: proc}
	l.processes = sync.OnceValue(func() (all []process) {
		for pid := l.status("self", "Pid"); pid > 0 && len(all) <= maxAncestors; pid = l.status(pid, "PPid") {
			p := process{pid, map[string]string{}}
			for entry := range strings.SplitSeq(l.read(pid, "environ"), "\x00") {
				if name, value, ok := strings.Cut(entry, "="); ok && name != "" {
					p.env[name] = value
				}
			}
			all = append(all, p)
		}
		return all
	})
	return l
}

func (l lineage) read(pid any, name string) string {
	text, _ := fs.ReadFile(l.proc, fmt.Sprintf("%v/%s", pid, name))
	return string(text)
}

// status returns a number in a process's status, or 0.
func (l lineage) status(pid any, field string) int {
	_, rest, _ := strings.Cut(l.read(pid, "status"), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.Atoi(strings.TrimSpace(value))
	return n
}

// publicPorts returns the TCP ports on which a process listens at all IPv4 addresses.
func (l lineage) publicPorts(pid int) (ports []uint16) {
	dir := fmt.Sprintf("%d/fd", pid)
	descriptors, _ := fs.ReadDir(l.proc, dir)
	owned := map[string]bool{}
	for _, fd := range descriptors {
		target, _ := fs.ReadLink(l.proc, path.Join(dir, fd.Name()))
		owned[target] = true
	}
	const local, state, inode, listening = 1, 3, 9, "0A"
	for line := range strings.Lines(l.read(pid, "net/tcp")) {
		columns := strings.Fields(line)
		if len(columns) <= inode || columns[state] != listening || !owned["socket:["+columns[inode]+"]"] {
			continue
		}
		if port, err := strconv.ParseUint(strings.TrimPrefix(columns[local], "00000000:"), 16, 16); err == nil {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}
