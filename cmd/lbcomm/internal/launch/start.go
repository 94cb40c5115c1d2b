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
func (s *supervisor) startRanks(executable string) error {
	var rendezvous *net.TCPListener
	addr := s.job.Addr
	if addr == "" {
		var err error
		rendezvous, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return err
		}
		defer rendezvous.Close()
		addr = rendezvous.Addr().String()
	}
	env := s.job.environment(addr)

	var shares [][]int
	if strings.EqualFold(s.job.Bind, BindCores) {
		shares = cores.Find().Share(s.job.Ranks)
	}
	for local := range s.job.Ranks {
		// The launcher's own GOMAXPROCS knows of a container's CPU quota.
		threads := max(1, runtime.GOMAXPROCS(0)/s.job.Ranks)
		var cpus []int
		if shares != nil {
			cpus = shares[local]
			threads = min(threads, len(cpus))
		}
		cmd := exec.Command(executable, s.job.Args...)
		cmd.Env = append(slices.Clip(env), variable(jobenv.Rank, s.job.worldRank(local)), variable(jobenv.LocalRank, local))
		if os.Getenv("GOMAXPROCS") == "" {
			cmd.Env = append(cmd.Env, variable("GOMAXPROCS", threads))
		}
		if err := s.startRank(cmd, s.job.worldRank(local), cpus, rendezvous); err != nil {
			return fmt.Errorf("starting rank %d: %w", s.job.worldRank(local), err)
		}
	}
	return nil
}

func (s *supervisor) startRank(cmd *exec.Cmd, number int, cpus []int, rendezvous *net.TCPListener) error {
	var handed []*os.File // the rank's ends, which only the rank may keep open
	defer func() {
		for _, file := range append(handed, cmd.ExtraFiles...) {
			file.Close()
		}
	}()
	tag := ""
	if s.job.Tag {
		tag = fmt.Sprintf("[%d] ", number)
	}
	for _, to := range []*os.File{os.Stdout, os.Stderr} {
		pipe, err := s.output.open(to, tag)
		if err != nil {
			return err
		}
		handed = append(handed, pipe)
	}
	cmd.Stdout, cmd.Stderr = handed[0], handed[1]

	if number == 0 {
		cmd.Stdin = os.Stdin
		if rendezvous != nil {
			if err := passListener(cmd, rendezvous); err != nil {
				return err
			}
		}
	}
	channel, err := passStatusChannel(cmd)
	if err != nil {
		return err
	}
	s.ranks = append(s.ranks, rank{number: number, channel: channel})
	return cores.Bound(cpus, func() error { return s.processes.start(cmd) })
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
