package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
)

// plan is a job whose program has been found.
type plan struct {
	Job
	Path     string // absolute: the executable, or the source to build
	BuildDir string // a temporary directory, if Path is source
}

// locate finds the job's program. As in a shell, PATH comes first for a bare name.
// On failure it has said why, and status is not 0.
func locate(job Job) (p plan, status int) {
	path, err := exec.LookPath(job.Program)
	isSource := false
	if err != nil {
		path = job.Program
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			return p, fail(statusNotFound, fmt.Errorf("%q not found: want an executable, or a Go package directory or file", path))
		} else if err != nil {
			return p, fail(statusCannotRun, err)
		}
		isSource = info.IsDir()
	}
	p.Job = job
	p.Path, err = filepath.Abs(path)
	if err != nil {
		return p, fail(statusFailed, err)
	}
	if isSource || filepath.Ext(path) == ".go" {
		temp, err := filepath.Abs(os.TempDir())
		if err == nil {
			p.BuildDir, err = os.MkdirTemp(temp, "lbcomm-build-")
		}
		if err != nil {
			return p, fail(statusFailed, err)
		}
	}
	return p, 0
}

func (p plan) removeBuild() {
	if err := os.RemoveAll(p.BuildDir); err != nil {
		fail(statusFailed, err)
	}
}

// build compiles the source and returns the executable. On failure it has said
// why, and status is not 0.
func (p plan) build(signals <-chan os.Signal) (executable string, status int) {
	// Building from within the source finds its module, whatever the user's working directory.
	dir, target := p.Path, "."
	if info, err := os.Stat(p.Path); err == nil && !info.IsDir() {
		dir, target = filepath.Split(p.Path)
	}
	// Given a directory to write to, go refuses a package that is not main.
	bin := filepath.Join(p.BuildDir, "bin") + string(filepath.Separator)
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", bin, target)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, os.Stderr, os.Stderr
	cmd.Env = append(cmd.Environ(), "GOTMPDIR="+p.BuildDir, "TMPDIR="+p.BuildDir)

	var builder group
	defer builder.sweep()
	if err := builder.start(0, cmd); err != nil {
		return "", fail(statusFailed, fmt.Errorf("building %s: %w", p.Program, err))
	}
	exits := make(chan exit)
	go func() { exits <- builder.wait() }()
	for {
		select {
		case sig := <-signals:
			switch {
			case endsJob(sig):
				builder.signal(os.Kill)
				<-exits
				return "", signalStatus(sig)
			case sig == statusSignal:
				_, _ = os.Stderr.Write(notice("still building %s", p.Program))
			}
		case e := <-exits:
			built, _ := os.ReadDir(bin)
			if e.status != 0 || len(built) != 1 {
				return "", fail(statusFailed, fmt.Errorf("%s does not build as a Go main package", p.Program))
			}
			return filepath.Join(bin, built[0].Name()), 0
		}
	}
}
