package procs

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// FailSyscall makes a system call return errno, and do nothing, for the rest of this
// process's life, as a sandbox would. An errno of 0 feigns success. It is for a rank.
func FailSyscall(number uint32, errno unix.Errno) error {
	return installFilter(errno, fieldIs{0, number})
}

// FailSyscallIf is FailSyscall for the calls whose argument of that index has that value.
func FailSyscallIf(number, index, value uint32, errno unix.Errno) error {
	offset := 16 + 8*index // in the kernel's seccomp_data
	if cpu.IsBigEndian {
		offset += 4
	}
	return installFilter(errno, fieldIs{0, number}, fieldIs{offset, value})
}

// A fieldIs is a condition on 32 bits of the kernel's seccomp_data.
type fieldIs struct{ offset, value uint32 }

func installFilter(errno unix.Errno, conditions ...fieldIs) error {
	var filter []unix.SockFilter
	for i, c := range conditions {
		toAllow := uint8(2*(len(conditions)-i) - 1)
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: c.offset},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: c.value, Jf: toAllow})
	}
	filter = append(filter,
		unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}

	runtime.LockOSThread() // both calls are about the calling thread
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("prctl: %w", err)
	}
	_, _, failure := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if failure != 0 {
		return fmt.Errorf("seccomp: %w", failure)
	}
	return nil
}
