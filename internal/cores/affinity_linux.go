package cores

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Find returns the cores in this process's affinity mask, or none if it cannot be read.
func Find() Machine {
	var mask unix.CPUSet
	if unix.SchedGetaffinity(0, &mask) != nil {
		return nil
	}
	var allowed []int
	for cpu, count := 0, mask.Count(); len(allowed) < count; cpu++ {
		if mask.IsSet(cpu) {
			allowed = append(allowed, cpu)
		}
	}
	return describe(os.DirFS("/sys/devices/system/cpu"), allowed)
}

// Bound calls start on a thread that is bound to cpus, so that a process which
// it starts is bound from its first instruction. With no cpus it binds nothing.
func Bound(cpus []int, start func() error) error {
	if len(cpus) == 0 {
		return start()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, mask unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	for _, cpu := range cpus {
		mask.Set(cpu)
	}
	if err := unix.SchedSetaffinity(0, &mask); err != nil {
		return os.NewSyscallError("sched_setaffinity", err)
	}
	err := start()
	return errors.Join(err, os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &before)))
}

// Unbound returns how many hardware threads the process could use if it were not bound.
// The kernel cuts a mask of all of them down to the cpuset.
func Unbound() int {
	var all unix.CPUSet
	all.Fill()
	cpus := make([]int, all.Count())
	for cpu := range cpus {
		cpus[cpu] = cpu
	}
	var mask unix.CPUSet
	if Bound(cpus, func() error { return unix.SchedGetaffinity(0, &mask) }) != nil {
		return runtime.NumCPU()
	}
	return mask.Count()
}
