package launch

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// startRanks starts the ranks in order, up to the first that cannot be started.
func (s *supervisor) startRanks() (err error) {
	addr := s.job.Addr
	if addr == "" {
		s.rendezvous, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return err
		}
		if s.job.Restarts == 0 {
			defer s.rendezvous.Close()
		}
		addr = s.rendezvous.Addr().String()
	}
	s.env = s.job.environment(addr)
	if strings.EqualFold(s.job.Bind, BindCores) {
		s.shares = cores.Find().Share(s.job.Ranks)
	}
	for local := range s.job.Ranks {
		s.ranks = append(s.ranks, rank{number: s.job.worldRank(local)})
		if err := s.startRank(local); err != nil {
			return fmt.Errorf("starting rank %d: %w", s.job.worldRank(local), err)
		}
	}
	return nil
}

// command returns how a rank is run, each time alike, and the cores that it is bound to, if any.
func (s *supervisor) command(local int) (cmd *exec.Cmd, cpus []int) {
	// The launcher's own GOMAXPROCS knows of a container's CPU quota.
	threads := max(1, runtime.GOMAXPROCS(0)/s.job.Ranks)
	if s.shares != nil {
		cpus = s.shares[local]
		threads = min(threads, len(cpus))
	}
	cmd = exec.Command(s.executable, s.job.Args...)
	cmd.Env = append(slices.Clip(s.env), variable(jobenv.Rank, s.job.worldRank(local)), variable(jobenv.LocalRank, local))
	if os.Getenv("GOMAXPROCS") == "" {
		cmd.Env = append(cmd.Env, variable("GOMAXPROCS", threads))
	}
	return cmd, cpus
}

// startRank starts a rank's first process, or one in the place of its last.
func (s *supervisor) startRank(local int) error {
	r := &s.ranks[local]
	cmd, cpus := s.command(local)
	var handed []*os.File // the rank's ends, which only the rank may keep open
	defer func() {
		for _, file := range append(handed, cmd.ExtraFiles...) {
			file.Close()
		}
	}()
	tag := ""
	if s.job.Tag {
		tag = fmt.Sprintf("[%d] ", r.number)
	}
	for _, to := range []*os.File{os.Stdout, os.Stderr} {
		pipe, err := s.output.open(to, tag)
		if err != nil {
			return err
		}
		handed = append(handed, pipe)
	}
	cmd.Stdout, cmd.Stderr = handed[0], handed[1]

	if r.number == 0 {
		cmd.Stdin = os.Stdin
		if s.rendezvous != nil {
			if err := passListener(cmd, s.rendezvous); err != nil {
				return err
			}
		}
	}
	channel, err := passStatusChannel(cmd)
	if err != nil {
		return err
	}
	r.setChannel(channel)
	if s.firstExit != nil {
		r.tell(*s.firstExit)
	}
	return cores.Bound(cpus, func() error {
		if err := s.processes.start(local, cmd); err != nil {
			return err
		}
		r.exit = nil
		s.running++
		return nil
	})
}

// environment returns what all ranks share. Where a name repeats, the last entry counts.
func (j Job) environment(addr string) []string {
	// An enclosing job's descriptors and choice of launcher mean nothing in this one.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == jobenv.ListenFD || name == jobenv.StatusFD || name == jobenv.Launcher
	})
	env = append(env, variable(jobenv.Size, j.Nodes*j.Ranks), variable(jobenv.LocalSize, j.Ranks), variable(jobenv.Addr, addr))
	if j.Trace != "" {
		env = append(env, variable(jobenv.Trace, j.Trace))
	}
	if j.Nodes == 1 {
		env = append(env, variable(jobenv.Token, rand.Text()))
	}
	return env
}

func variable[V int | string](name string, value V) string { return fmt.Sprintf("%s=%v", name, value) }
