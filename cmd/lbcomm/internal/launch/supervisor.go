package launch

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

const (
	// reportGrace lets the other ranks notice a failure and print their own errors.
	reportGrace = 2 * time.Second
	// stopGrace is the time from SIGTERM to SIGKILL.
	stopGrace = 2 * time.Second
	// helperGrace lets a rank's children, such as tee, finish its output.
	helperGrace = 500 * time.Millisecond
	// killLag is how much later than its peers' failures a killed rank's end may
	// be seen: its sockets close before its parent is told.
	killLag = 100 * time.Millisecond
)

// exit is how one member of a group ended.
type exit struct {
	member int
	status int
	signal string // the name of the signal that killed it, if one did
	at     time.Time
}

func (e exit) String() string {
	if e.signal != "" {
		return "was killed by " + e.signal
	}
	return fmt.Sprint("exited with status ", e.status)
}

// precedes reports whether the failure e, though seen after first, is its likely cause.
func (e exit) precedes(first exit) bool {
	return e.signal != "" && first.signal == "" && e.at.Sub(first.at) < killLag
}

func endsJob(sig os.Signal) bool {
	return sig == os.Interrupt || sig == os.Kill || sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGQUIT
}

func signalStatus(sig os.Signal) int { return statusSignalled + int(sig.(syscall.Signal)) }

type rank struct {
	number  int
	channel statusChannel // nil on Windows
	exit    *exit         // nil while it runs
}

// supervisor runs one job. Its fields belong to the goroutine that calls supervise,
// which never waits for output to be written: a full pipe must not keep ranks alive.
type supervisor struct {
	job       Job
	signals   <-chan os.Signal
	processes group
	ranks     []rank
	output    output
	asking    chan struct{} // holds a token while the ranks are being asked

	anyExited   bool
	failure     *exit // the first
	signalled   bool  // the user has told the job to end
	interrupted bool  // ... by Ctrl-C
	abandoned   bool  // nobody waits for the job any more
}

// supervise runs the job and returns its status. os.Kill on signals abandons it.
func supervise(p plan, signals <-chan os.Signal) (status int) {
	executable := p.Path
	if p.BuildDir != "" {
		executable, status = p.build(signals)
		if status != 0 {
			p.removeBuild()
			return status
		}
	}
	s := &supervisor{job: p.Job, signals: signals, asking: make(chan struct{}, 1)}
	startErr := s.startRanks(executable)
	if startErr != nil {
		s.processes.signal(os.Kill)
	}
	s.awaitRanks()
	s.awaitOutput(time.After(helperGrace))
	s.processes.sweep()
	p.removeBuild()

	s.output.finish()
	if !s.awaitOutput(nil) {
		return statusSignalled + int(syscall.SIGKILL)
	}
	status, err := s.outcome(startErr)
	if err != nil {
		s.say("%v", err)
		s.awaitOutput(nil)
	}
	return status
}

// outcome returns the job's status, and its cause if that is still to be said.
func (s *supervisor) outcome(startErr error) (int, error) {
	switch {
	case startErr != nil:
		return statusCannotRun, startErr
	case s.failure != nil && s.job.KeepGoing:
		return s.failure.status, nil
	case s.failure != nil:
		return s.failure.status, fmt.Errorf("rank %d %v", s.ranks[s.failure.member].number, s.failure)
	case s.output.err() != nil:
		return statusFailed, s.output.err()
	}
	return 0, nil
}

func (s *supervisor) say(format string, args ...any) {
	s.output.say(func() []byte { return notice(format, args...) })
}

func (s *supervisor) awaitRanks() {
	var terminate, kill <-chan time.Time
	for exits := s.processes.watch(); ; {
		select {
		case e, ok := <-exits:
			if !ok {
				return
			}
			s.record(e)
			// Ranks that were told to end may take their time, to write a checkpoint.
			if s.failure != nil && terminate == nil && !s.job.KeepGoing && !s.signalled {
				terminate = time.After(reportGrace)
			}
		case <-terminate:
			s.processes.signal(syscall.SIGTERM)
			kill = time.After(stopGrace)
		case <-kill:
			s.processes.signal(os.Kill)
		case sig := <-s.signals:
			s.handle(sig)
		}
	}
}

func (s *supervisor) record(e exit) {
	r := &s.ranks[e.member]
	r.exit = &e
	if !s.anyExited {
		s.anyExited = true
		s.announceExit(*r)
	}
	if e.status == 0 {
		return
	}
	if s.failure == nil || e.precedes(*s.failure) {
		s.failure = &e
	}
	if s.job.KeepGoing && !s.abandoned {
		s.say("rank %d %v", r.number, e)
	}
}

func (s *supervisor) handle(sig os.Signal) {
	switch {
	case sig == statusSignal:
		s.reportStatus()
		fallthrough
	case sig == userSignal:
		s.processes.signalHandlers(sig)
		return
	case sig == os.Kill:
		s.abandoned = true
	case sig == os.Interrupt && s.interrupted:
		sig = os.Kill
	case sig == os.Interrupt:
		s.interrupted = true
	}
	s.signalled = s.signalled || endsJob(sig)
	s.processes.signal(sig)
}

// awaitOutput reports whether all output was written before the timeout, and
// before the user interrupted the wait.
func (s *supervisor) awaitOutput(timeout <-chan time.Time) bool {
	for written := s.output.written(); !s.abandoned; {
		select {
		case <-written:
			return true
		case <-timeout:
			return false
		case sig := <-s.signals:
			// The first signal after the ranks have ended is ignored, so that their output is not lost.
			s.abandoned = sig == os.Kill || endsJob(sig) && s.signalled
			s.signalled = s.signalled || endsJob(sig)
		}
	}
	return false
}
