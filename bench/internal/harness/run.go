//go:build linux

// Package harness is what the comparisons share: running drivers, reading their memory, medians and tables.
package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lbcomm/lbcomm/internal/cores"
)

// KeepHeap stops glibc from returning a peer's large temporary buffers to the
// kernel, which it would otherwise fault in again at every call.
const KeepHeap = "GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=1073741824"

// commandLimit is far beyond any driver's run, so reaching it means a hang.
const commandLimit = 10 * time.Minute

// Output runs a command with extra environment, and returns its stdout.
func Output(ctx context.Context, env []string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(cmd.Environ(), env...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	// Some drivers' ranks are reached only through their process group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(slices.Concat(env, command), " "), err, stdout, &stderr)
	}
	return string(stdout), nil
}

// Machine names the processor, and says how many of its cores this process may use.
func Machine() (string, error) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return "", err
	}
	model := runtime.GOARCH
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		model = string(match[1])
	}
	return fmt.Sprintf("%s, %d cores", model, len(slices.Concat(cores.Find()...))), nil
}
