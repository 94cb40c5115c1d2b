// Package launch starts a job's ranks on one node and stays with them until
// the last has gone.
//
// On Unix that takes two processes. The one that the user started relays signals
// down a pipe to a supervisor, which is the parent of the ranks. Whichever of the
// two is killed, the other ends the job and removes its files.
package launch

import (
	"fmt"
	"os"
	"strings"

	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// SuperviseCommand is the argument for which this executable must call Supervise.
const SuperviseCommand = "supervise"

// The values of Job.Bind.
const (
	BindCores = "cores"
	BindNone  = "none"
)

// maxRanks keeps a typing error from exhausting the machine's processes.
const maxRanks = 4096

// The statuses of a job that no rank's status describes, as a shell has them.
const (
	statusFailed    = 1
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignalled = 128 // plus the signal's number
)

// Job is this node's part of a job.
type Job struct {
	Program string // an executable, or a Go package directory or file
	Args    []string

	Ranks           int // on each node
	Nodes, NodeRank int
	Addr            string // empty: a free port on loopback

	Bind      string
	Tag       bool
	KeepGoing bool
	Restarts  int    // of failed ranks, over all nodes; any imply KeepGoing
	Trace     string // the file for the ranks' trace, if any
}

// Validate returns an error, in terms of the tool's flags, unless j can be run.
func (j Job) Validate() error {
	switch {
	case j.Ranks < 1 || j.Ranks > maxRanks:
		return fmt.Errorf("-n %d: want 1 to %d ranks", j.Ranks, maxRanks)
	case j.Nodes < 1 || j.Nodes > jobenv.MaxRanks/j.Ranks:
		return fmt.Errorf("--nodes %d: want 1 to %d, for a job has at most %d ranks", j.Nodes, jobenv.MaxRanks/j.Ranks, jobenv.MaxRanks)
	case j.NodeRank < 0 || j.NodeRank >= j.Nodes:
		return fmt.Errorf("--node-rank %d: want 0 to %d with --nodes %d", j.NodeRank, j.Nodes-1, j.Nodes)
	case !strings.EqualFold(j.Bind, BindCores) && !strings.EqualFold(j.Bind, BindNone):
		return fmt.Errorf("--bind %q: want %s or %s", j.Bind, BindCores, BindNone)
	case j.Restarts < 0:
		return fmt.Errorf("--restarts %d: want 0 or more", j.Restarts)
	case j.Addr == "" && j.Nodes > 1:
		return fmt.Errorf("--nodes %d needs --addr: HOST:PORT on node 0, or file:PATH on a shared file system", j.Nodes)
	}
	if _, err := settings.ParseAddr(j.Addr); err != nil && j.Addr != "" {
		return fmt.Errorf("--addr %q: %w", j.Addr, err)
	}
	return nil
}

func (j Job) keepsGoing() bool { return j.KeepGoing || j.Restarts > 0 }

func (j Job) worldRank(local int) int { return j.NodeRank*j.Ranks + local }

// notice is a line of the launcher's own.
func notice(format string, args ...any) []byte {
	return fmt.Appendf([]byte("lbcomm: "), format+"\n", args...)
}

// fail reports why a job could not start, and returns status.
func fail(status int, err error) int {
	_, _ = os.Stderr.Write(notice("%v", err))
	return status
}
