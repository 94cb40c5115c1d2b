//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
)

// tools is where the drivers are built, and the peers' two environments: one cannot hold both BLASes.
type tools struct{ build, torch, scalapack string }

func findTools(peers string) (tools, error) {
	build, err := filepath.Abs("../build/bench")
	if err != nil {
		return tools{}, err
	}
	peers, err = filepath.Abs(peers)
	return tools{build, filepath.Join(peers, "torch"), filepath.Join(peers, "scalapack")}, err
}

func (t tools) built(name string) string { return filepath.Join(t.build, name) }

// prepare installs the peers and builds the drivers.
func (t tools) prepare(ctx context.Context) error {
	var commands [][]string
	for prefix, specs := range map[string]string{
		t.torch:     "pytorch-cpu numpy libblas=*=*mkl",
		t.scalapack: "scalapack openblas openmpi=5 libblas=*=*openblas",
	} {
		if _, err := os.Stat(filepath.Join(prefix, "conda-meta")); err != nil {
			log.Printf("installing %s in %s", specs, prefix)
			commands = append(commands, append([]string{"micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
				"--override-channels", "--channel", "conda-forge"}, strings.Fields(specs)...))
		}
	}
	compile := func(compiler, program, source, prefix, library string) []string {
		lib := filepath.Join(prefix, "lib")
		return []string{compiler, "-O2", "-o", t.built(program), source, "-L" + lib, "-Wl,-rpath," + lib, "-l" + library}
	}
	commands = append(commands,
		[]string{"go", "build", "-C", "..", "-o", t.build + "/", "./cmd/lbcomm", "./examples/transformer"},
		[]string{"go", "build", "-o", t.build + "/", "./drivers/step"},
		[]string{"cc", "-shared", "-fPIC", "-o", t.built("mklintel.so"), "drivers/mklintel.c"},
		compile("cc", "openblasbench", "drivers/blasbench.c", t.scalapack, "openblas"),
		compile("cc", "mklbench", "drivers/blasbench.c", t.torch, "mkl_rt"),
		compile(filepath.Join(t.scalapack, "bin/mpicc"), "psgemmbench", "drivers/psgemmbench.c", t.scalapack, "scalapack"))
	for _, command := range commands {
		if _, err := harness.Output(ctx, []string{"OMPI_CC=cc"}, command...); err != nil {
			return err
		}
	}
	return nil
}

// describe returns what a reader must know of the machine and the libraries.
func (t tools) describe() (string, error) {
	machine, err := harness.Machine()
	if err != nil {
		return "", err
	}
	text := fmt.Sprintf("%s, with %s: %s", machine, gemm.Instructions(), runtime.Version())
	for _, p := range [][3]string{
		{t.torch, "pytorch", "PyTorch"}, {t.torch, "mkl", "MKL"},
		{t.scalapack, "openblas", "OpenBLAS"}, {t.scalapack, "scalapack", "ScaLAPACK"}, {t.scalapack, "openmpi", "Open MPI"},
	} {
		records, _ := filepath.Glob(filepath.Join(p[0], "conda-meta", p[1]+"-[0-9]*.json")) // NAME-VERSION-BUILD.json
		if len(records) == 0 {
			return "", fmt.Errorf("%s lacks %s; remove it, and it will be made anew", p[0], p[1])
		}
		text += fmt.Sprintf(", %s %s", p[2], strings.Split(filepath.Base(records[0]), "-")[1])
	}
	return text, nil
}
