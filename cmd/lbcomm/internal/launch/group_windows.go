package launch

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// group is a job object, whose processes end when its handle closes.
type group struct {
	object  windows.Handle
	members []*exec.Cmd // with those that have been replaced
	exits   chan exit
	apart   bool // has no effect: the children of a member that is replaced end with the job
}

func (g *group) start(index int, cmd *exec.Cmd) error {
	if g.object == 0 {
		g.exits = make(chan exit)
		var err error
		g.object, err = windows.CreateJobObject(nil, nil)
		if err != nil {
			return err
		}
		var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
		limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
		if err := setLimits(g.object, &limits); err != nil {
			return err
		}
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	g.members = append(g.members, cmd)
	var assignErr error
	err := cmd.Process.WithHandle(func(process uintptr) {
		assignErr = windows.AssignProcessToJobObject(g.object, windows.Handle(process))
	})
	if !errors.Is(assignErr, windows.ERROR_ACCESS_DENIED) { // it has already exited
		err = errors.Join(err, assignErr)
	}
	if err != nil {
		_ = cmd.Process.Kill() // nothing else would end it
		return err
	}
	go func() {
		_ = cmd.Wait() // ProcessState says as much
		g.exits <- exit{member: index, status: cmd.ProcessState.ExitCode(), at: time.Now()}
	}()
	return nil
}

func setLimits(object windows.Handle, limits *windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION) error {
	// The call takes the address as an integer, so the value must neither move nor be freed.
	var pinner runtime.Pinner
	pinner.Pin(limits)
	defer pinner.Unpin()
	_, err := windows.SetInformationJobObject(object, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(limits)), uint32(unsafe.Sizeof(*limits)))
	return err
}

// wait returns the next exit. A member must be running.
func (g *group) wait() exit { return <-g.exits }

// signal kills the members, except on Ctrl-C, which the console has already given them.
func (g *group) signal(sig os.Signal) {
	if sig == os.Interrupt {
		return
	}
	for _, cmd := range g.members {
		_ = cmd.Process.Kill() // fails if it has gone
	}
}

// sweep kills what the members, which have exited, left behind.
func (g *group) sweep() {
	if g.object != 0 {
		_ = windows.CloseHandle(g.object)
	}
}
