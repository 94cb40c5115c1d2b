package sys

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Yield offers the processor to another thread. It does not tell Go's scheduler,
// whose monitor would otherwise wake every few microseconds to hand the thread's
// work to another, and double the cost of a call when ranks outnumber cores. The
// caller must reach a preemption point between yields, for the garbage collector.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Processor returns the number of the processor that runs the caller.
func Processor() (number uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&number)), 0, 0)
	return number
}

// ProcessTime returns the processor time that a process has used, if the system tells.
func ProcessTime(pid int) (used time.Duration, known bool) {
	const schedulerClock = 2 // the clock's id is made as clock_getcpuclockid makes it
	var t unix.Timespec
	known = pid > 0 && unix.ClockGettime(^int32(pid)<<3|schedulerClock, &t) == nil
	return time.Duration(t.Nano()), known
}
