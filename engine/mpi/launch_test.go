//go:build mpi && linux

package mpi_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/mpi"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/config"
	impl "github.com/lbcomm/lbcomm/internal/mpi"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

const (
	programVariable = "LBCOMM_TEST_MPI_PROGRAM"
	byMessage       = "LBCOMM_TEST_MPI_AGREE=message"
)

var programs = map[string]func(context.Context) error{}

// define names what each rank of a job runs, and returns the variable that selects it.
func define(name string, rank func(context.Context) error) string {
	programs[name] = rank
	return programVariable + "=" + name
}

func TestMain(m *testing.M) {
	program := programs[os.Getenv(programVariable)]
	if program == nil {
		testkit.Main(m)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Deadline)
	err := program(ctx)
	cancel()
	if err == nil {
		err = mpi.Finalize()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// inWorld runs rank between Init and Close.
func inWorld(rank func(context.Context, *engine.Comm) error) func(context.Context) error {
	return inWorldWith(impl.Options{}, rank)
}

func initWith(ctx context.Context, options impl.Options) (*engine.Comm, error) {
	options.NoSharedMemory = slices.Contains(os.Environ(), byMessage)
	if options == (impl.Options{}) {
		return engine.Init(ctx, engine.Config{Backend: "mpi"})
	}
	world, err := comm.Init(ctx, config.Config{Backend: "mpi"}, comm.Options{Adopted: options.World()})
	return (*engine.Comm)(world), err
}

func inWorldWith(options impl.Options, rank func(context.Context, *engine.Comm) error) func(context.Context) error {
	return func(ctx context.Context) error {
		world, err := initWith(ctx, options)
		if err != nil {
			return err
		}
		if err = rank(ctx, world); err != nil {
			world.Abort(err)
		}
		return errors.Join(err, world.Close())
	}
}

// Each MPI ignores the other's variables. Ranks outnumber cores, so they must yield.
var launcherSettings = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_mpi_yield_when_idle=1",
	"PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe", "PRTE_MCA_hwloc_default_binding_policy=none",
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm",
	"HYDRA_LAUNCHER=fork", "HYDRA_IFACE=lo",
	"MPIR_CVAR_CH4_PROGRESS_THROTTLE=1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=0",
}

// launch runs a command on so many ranks, with only loopback for a network. The
// job ends with its PID namespace, whatever becomes of the launcher. Process ids
// repeat between such jobs, so each needs its own /dev/shm for the names made of them.
func launch(t *testing.T, ranks int, variables []string, command ...string) (output string, _ error) {
	launcher := os.Getenv("LBCOMM_TEST_MPIEXEC")
	if launcher == "" {
		t.Skip("LBCOMM_TEST_MPIEXEC does not name the launcher of the MPI that CC builds with")
	}
	const script = `mount --make-rprivate / && mount -t proc proc /proc && mount -t tmpfs shm /dev/shm && ip link set lo up && "$@"`
	cmd := exec.CommandContext(testkit.Context(t), "sh", append([]string{"-c", script, "sh", launcher, "-n", strconv.Itoa(ranks)}, command...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	cmd.Env = append(append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir()}, launcherSettings...), variables...)
	out, err := cmd.CombinedOutput()
	if errors.Is(err, os.ErrPermission) {
		t.Skipf("making network namespaces takes root: %v", err)
	}
	return string(out), err
}

// launchSelf runs a job of this test binary.
func launchSelf(t *testing.T, ranks int, variables ...string) (output string, _ error) {
	self, err := os.Executable()
	require.NoError(t, err)
	return launch(t, ranks, variables, self)
}

// run requires that to succeed.
func run(t *testing.T, ranks int, variables ...string) {
	output, err := launchSelf(t, ranks, variables...)
	require.NoError(t, err, output)
}

// runWithBothAgreements runs a program as on one node, and as on several.
func runWithBothAgreements(t *testing.T, ranks int, program string) {
	t.Run("shared", func(t *testing.T) { run(t, ranks, program) })
	t.Run("messages", func(t *testing.T) { run(t, ranks, program, byMessage) })
}

// build compiles a program in testdata.
func build(t *testing.T, name string) (path string) {
	path = filepath.Join(t.TempDir(), name)
	out, err := exec.CommandContext(testkit.Context(t), "go", "build", "-tags", "mpi", "-o", path, "./testdata/"+name).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}
