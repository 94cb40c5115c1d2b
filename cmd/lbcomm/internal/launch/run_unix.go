//go:build unix

package launch

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// These signals go to the processes that handle them.
const (
	statusSignal = syscall.SIGUSR1 // also asks what every rank is doing
	userSignal   = syscall.SIGUSR2
)

// lifelineFD is the supervisor's end of a pipe that carries the plan and then
// signals. It ends when the launcher does, however that happens.
const lifelineFD = 3

func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, statusSignal, userSignal)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// Run runs a valid job and returns its exit status. It says on stderr why the job failed.
func Run(job Job) int {
	signals := catchSignals()
	signal.Notify(signals, syscall.SIGTSTP, syscall.SIGCONT)
	p, status := locate(job)
	if status != 0 {
		return status
	}
	defer p.removeBuild()

	killOrphans := adoptOrphans()
	supervisor, lifeline, err := startSupervisor()
	if err != nil {
		return fail(statusFailed, err)
	}
	defer lifeline.Close()
	go relay(gob.NewEncoder(lifeline), p, signals)

	if err := supervisor.Wait(); supervisor.ProcessState == nil {
		return fail(statusFailed, err)
	}
	e := exitOf(supervisor.ProcessState.Sys().(syscall.WaitStatus))
	if e.status != 0 {
		killOrphans()
	}
	if e.signal != "" {
		return fail(e.status, fmt.Errorf("the job's supervisor %v", e))
	}
	return e.status
}

func startSupervisor() (supervisor *exec.Cmd, lifeline *os.File, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer r.Close()
	cmd := exec.Command(self, SuperviseCommand)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdin, os.Stdout, os.Stderr, []*os.File{r}
	// In a session of its own the job outlives a SIGKILL to our process group, gets
	// each Ctrl-C once, and may read the terminal. One session serves all ranks:
	// Linux may schedule by session, and a yield must be able to reach a peer.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		w.Close()
		return nil, nil, err
	}
	return cmd, w, nil
}

// relay ends when the supervisor has, which Run reports.
func relay(lifeline *gob.Encoder, p plan, signals <-chan os.Signal) {
	for err := lifeline.Encode(p); err == nil; {
		sig := (<-signals).(syscall.Signal)
		if sig != syscall.SIGTSTP {
			err = lifeline.Encode(sig)
			continue
		}
		err = errors.Join(lifeline.Encode(syscall.SIGSTOP), syscall.Kill(os.Getpid(), syscall.SIGSTOP))
	}
}

// Supervise is the second process of Run, and returns the job's exit status.
func Supervise() int {
	signals := catchSignals()
	// Once caught, SIGPIPE leaves a closed stdout to be an error.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	syscall.CloseOnExec(lifelineFD)
	lifeline := gob.NewDecoder(os.NewFile(lifelineFD, "lifeline"))
	var p plan
	if err := lifeline.Decode(&p); err != nil {
		return fail(statusFailed, fmt.Errorf("no job from lbcomm run: %w", err))
	}
	go func() {
		for sig := syscall.Signal(0); lifeline.Decode(&sig) == nil; {
			signals <- sig
		}
		signals <- os.Kill
	}()
	return supervise(p, signals)
}
