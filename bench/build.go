//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/internal/cores"
)

// rig is the libraries that take part, ours first.
type rig struct {
	libraries []library
	cores     int
}

// optimize lets the compiler do its best for the peers: Gloo's reduction is a template in its headers.
var optimize = []string{"-O3", "-march=native"}

const noYield = "noyield.so"

var errAbsent = errors.New("not installed")

// assemble builds the drivers. A peer that is not installed is left out.
func assemble(ctx context.Context, o options) (rig, error) {
	dir, err := filepath.Abs(buildDir)
	if err != nil {
		return rig{}, err
	}
	_, err = harness.Output(ctx, nil, "go", "build", "-C", "..", "-o", dir+"/", "./cmd/lbcomm")
	if err == nil {
		_, err = harness.Output(ctx, nil, "go", "build", "-o", dir+"/", "./drivers/costs", "./drivers/twohosts")
	}
	if err != nil {
		return rig{}, err
	}
	r := rig{
		libraries: []library{{ours, runtime.Version(), filepath.Join(dir, "lbcomm"), filepath.Join(dir, "costs")}},
		cores:     len(slices.Concat(cores.Find()...)),
	}
	for _, name := range o.peers {
		l := library{name: name, driver: filepath.Join(dir, name+"-driver")}
		switch name {
		case openMPI:
			err = l.buildMPI(ctx, o.openMPI, "ompi_info")
		case mpich:
			err = l.buildMPI(ctx, o.mpich, "mpichversion")
			if err == nil {
				_, err = harness.Output(ctx, nil, "cc", "-shared", "-fPIC", "-o", l.beside(noYield), "drivers/noyield.c")
			}
		case gloo:
			err = l.buildGloo(ctx)
		}
		switch {
		case err == nil:
			r.libraries = append(r.libraries, l)
		case errors.Is(err, errAbsent):
			log.Printf("%s is left out: %v", name, err)
		default:
			return rig{}, err
		}
	}
	return r, nil
}

// buildMPI knows an MPI by versionTool, which only it has. Without a prefix, PATH is searched.
func (l *library) buildMPI(ctx context.Context, prefix, versionTool string) error {
	if prefix != "" {
		versionTool = filepath.Join(prefix, "bin", versionTool)
	}
	tool, err := exec.LookPath(versionTool)
	if err != nil && prefix == "" {
		return fmt.Errorf("%w: no %s in PATH; -%s names its prefix", errAbsent, versionTool, l.name)
	} else if err != nil {
		return fmt.Errorf("-%s %s: %w", l.name, prefix, err)
	}
	bin, err := filepath.Abs(filepath.Dir(tool))
	if err != nil {
		return err
	}
	// Debian installs both MPIs in one directory, as mpicc.openmpi and mpicc.mpich.
	program := func(name string) string {
		if path, err := exec.LookPath(filepath.Join(bin, name+"."+l.name)); err == nil {
			return path
		}
		return filepath.Join(bin, name)
	}
	version, err := harness.Output(ctx, nil, tool, "--version")
	if err != nil {
		return err
	}
	l.version, l.launcher = regexp.MustCompile(`\d+(\.\d+)+`).FindString(version), program("mpiexec")
	_, err = harness.Output(ctx, []string{"OMPI_CC=cc", "MPICH_CC=cc"}, slices.Concat([]string{program("mpicc")}, optimize,
		[]string{"-o", l.driver, "drivers/mpibench.c", "-lm", "-Wl,-rpath," + filepath.Join(bin, "../lib")})...)
	return err
}

func (l *library) buildGloo(ctx context.Context) error {
	macros, err := harness.Output(ctx, nil, "c++", "-E", "-dM", "-include", "gloo/config.h", "-x", "c++", os.DevNull)
	if err != nil {
		return fmt.Errorf("%w: no C++ compiler that finds gloo/config.h (Debian: libgloo-dev)", errAbsent)
	}
	part := func(name string) string {
		_, rest, _ := strings.Cut(macros, "GLOO_VERSION_"+name+" ")
		number, _, _ := strings.Cut(rest, "\n")
		return number
	}
	l.version = part("MAJOR") + "." + part("MINOR") + "." + part("PATCH")
	// It takes the compiler seconds, which a quick run should not pay every time.
	const source = "drivers/gloobench.cc"
	if modified(l.driver).After(modified(source)) {
		return nil
	}
	_, err = harness.Output(ctx, nil, slices.Concat([]string{"c++", "-std=c++17"}, optimize, []string{"-o", l.driver, source, "-lgloo", "-pthread"})...)
	return err
}

func modified(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// describe returns what a reader must know of the machine and the libraries.
func (r rig) describe(network string) (map[string]string, error) {
	machine, err := harness.Machine()
	if err != nil {
		return nil, err
	}
	setup := map[string]string{machineKey: machine, "network": network}
	for _, l := range r.libraries {
		setup[l.name] = l.version
	}
	return setup, nil
}
