package launch

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// These are never sent: Windows has no SIGUSR1 or SIGUSR2.
const statusSignal, userSignal = syscall.Signal(-1), syscall.Signal(-2)

// Run runs a valid job and returns its exit status. It says on stderr why the job failed.
func Run(job Job) int {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	p, status := locate(job)
	if status != 0 {
		return status
	}
	return supervise(p, signals)
}

// Supervise has no work on Windows, where a job object ends the ranks with the launcher.
func Supervise() int { return fail(statusFailed, errors.ErrUnsupported) }

// passListener frees the port for rank 0 to bind.
func passListener(_ *exec.Cmd, listener *net.TCPListener) error { return listener.Close() }

func passStatusChannel(*exec.Cmd) (statusChannel, error) { return nil, nil }
