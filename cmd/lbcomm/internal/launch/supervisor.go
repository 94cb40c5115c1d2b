package launch

import (
	"context"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/lbcomm/lbcomm/internal/jobenv"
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
	job        Job
	executable string
	env        []string         // of all ranks
	shares     [][]int          // the cores of each rank; nil if they are not bound
	rendezvous *net.TCPListener // for rank 0, unless the job has an address

	signals   <-chan os.Signal
	processes group
	ranks     []rank
	output    output
	asking    chan struct{} // holds a token while the ranks are being asked

	budget         *budget
	decisions      chan decision
	restarting     context.Context // ends with stopRestarting
	stopRestarting func()

	running     int          // processes
	undecided   int          // failed ranks that may yet be restarted
	firstExit   *jobenv.Exit // of a rank that has ended for good
	failure     *exit        // the first of those that were final
	signalled   bool         // the user has told the job to end
	interrupted bool         // ... by Ctrl-C
	abandoned   bool         // nobody waits for the job any more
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
	budget, err := openBudget(p.Job)
	if err != nil {
		p.removeBuild()
		return fail(statusFailed, fmt.Errorf("--restarts: %w", err))
	}
	defer budget.close()
	s := &supervisor{job: p.Job, executable: executable, signals: signals, asking: make(chan struct{}, 1), budget: budget, decisions: make(chan decision)}
	s.processes.apart = p.Restarts > 0
	s.restarting, s.stopRestarting = context.WithCancel(context.Background())
	defer s.stopRestarting()
	startErr := s.startRanks()
	if startErr != nil {
		s.stopRestarting()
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
	status, err = s.outcome(startErr)
	if err != nil {
		s.say("%v", err)
		s.awaitOutput(nil)
	}
	if !s.signalled {
		s.awaitNodes()
	}
	return status
}

// outcome returns the job's status, and its cause if that is still to be said.
func (s *supervisor) outcome(startErr error) (int, error) {
	switch {
	case startErr != nil:
		return statusCannotRun, startErr
	case s.failure != nil && s.job.keepsGoing():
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
	exits, watching := make(chan exit), false
	for s.running+s.undecided > 0 {
		if s.running > 0 && !watching {
			watching = true
			go func() { exits <- s.processes.wait() }()
		}
		select {
		case e := <-exits:
			watching = false
			s.running--
			s.ranks[e.member].exit = &e
			s.restartOrRecord(e)
			// Ranks that were told to end may take their time, to write a checkpoint.
			if s.failure != nil && terminate == nil && !s.job.keepsGoing() && !s.signalled {
				terminate = time.After(reportGrace)
			}
		case d := <-s.decisions:
			s.carryOut(d)
		case gone := <-s.budget.exits:
			s.announceExit(gone)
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

// record notes that a rank has ended for good. remark follows the news of a failure.
func (s *supervisor) record(e exit, remark string) {
	number := s.ranks[e.member].number
	// Under --keep-going alone, the user may yet restart a failed rank by hand.
	s.announceExit(jobenv.Exit{Rank: number, How: e.String() + remark, Final: e.status == 0 || s.job.Restarts > 0})
	if number == 0 && s.rendezvous != nil {
		_ = s.rendezvous.Close() // if it was kept for a restart
	}
	if e.status == 0 {
		return
	}
	if s.failure == nil || e.precedes(*s.failure) {
		s.failure = &e
	}
	if s.job.keepsGoing() && !s.abandoned {
		s.say("rank %d %v%s", number, e, remark)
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
	if endsJob(sig) {
		s.signalled = true
		s.stopRestarting()
	}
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
