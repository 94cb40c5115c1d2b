package fakegpu

import "syscall"

func threadID() int { return syscall.Gettid() }
