//go:build unix && !linux

package launch

import "syscall"

// Outside Linux the process group is the only way to reach descendants.

func dieWithParent(*syscall.SysProcAttr) {}

func adoptOrphans() (kill func()) { return func() {} }
