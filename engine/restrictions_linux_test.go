package engine_test

import (
	"context"
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
)

// restrictions are what a sandbox or a batch system may impose on a process.
var restrictions = map[string]func() error{
	"none":            func() error { return nil },
	"no memfd_create": func() error { return procs.FailSyscall(unix.SYS_MEMFD_CREATE, unix.EPERM) },
	"no fallocate":    func() error { return procs.FailSyscall(unix.SYS_FALLOCATE, unix.EOPNOTSUPP) },
	"no MADV_REMOVE":  func() error { return procs.FailSyscallIf(unix.SYS_MADVISE, 2, unix.MADV_REMOVE, unix.ENOSYS) },
	"no SCM_RIGHTS":   func() error { return procs.FailSyscallIf(unix.SYS_SENDMSG, 2, 0, unix.EPERM) }, // TCP links pass flags
	"no shared mmap":  func() error { return procs.FailSyscallIf(unix.SYS_MMAP, 2, unix.PROT_READ, unix.EACCES) },
	"no flock":        func() error { return procs.FailSyscall(unix.SYS_FLOCK, unix.ENOSYS) },
	"local flock":     func() error { return procs.FailSyscall(unix.SYS_FLOCK, 0) }, // nobody else sees it
	"ulimit -f 1024":  func() error { return setLimit(unix.RLIMIT_FSIZE, 1<<20) },
	"ulimit -f 30000": func() error { return setLimit(unix.RLIMIT_FSIZE, 30000<<10) },
}

func setLimit(resource int, bytes uint64) error {
	return unix.Setrlimit(resource, &unix.Rlimit{Cur: bytes, Max: bytes})
}

// defineRank is procs.Define for a rank that has joined, under the restriction
// that its arguments name for it.
func defineRank(name string, main func(context.Context, *engine.Comm) error) procs.Program {
	return procs.Define(name, func(ctx context.Context, args []string) error {
		if len(args) > 0 {
			rank, _ := strconv.Atoi(os.Getenv(jobenv.Rank)) // which procs has set
			if err := restrictions[args[rank]](); err != nil {
				return err
			}
		}
		c, err := engine.Init(ctx, engine.Config{})
		if err != nil {
			return err
		}
		return errors.Join(main(ctx, c), c.Close())
	})
}
