//go:build unix && !linux

package launch

import "syscall"

// Outside Linux the process group is the only hold on descendants.

func dieWithParent(*syscall.SysProcAttr) {}

func adoptOrphans() (kill func()) { return func() {} }
