//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

// suite is one row of the results.
type suite struct {
	name, title string
	// The drivers get one batch of cases at a time, so that times which are compared lie close together.
	batches    [][]string
	contenders []contender // lbcomm's is the first
}

// contender is a library at one of its settings. Its command takes the cases as arguments.
type contender struct {
	name         string
	command, env []string
}

// shapes are m, n and k: cubes, and the perceptron's products in the forward pass, for the
// weights' gradients and for the errors.
var shapes = [][3]int{
	{128, 128, 128}, {500, 500, 500}, {1024, 1024, 1024},
	{256, 1024, 784}, {256, 1024, 1024}, {256, 10, 1024},
	{784, 1024, 256}, {1024, 1024, 256}, {1024, 10, 256}, {10, 1024, 256},
	{256, 1024, 10},
}

func products(element string, shapes ...[3]int) (cases []string) {
	for _, s := range shapes {
		for _, transposes := range []string{"NN", "NT", "TN", "TT"} {
			cases = append(cases, fmt.Sprintf("%s:%s:%d:%d:%d", element, transposes, s[0], s[1], s[2]))
		}
	}
	return cases
}

func (t tools) suites() (all []suite) {
	for _, element := range []string{"float32", "float64"} {
		all = append(all, suite{"product-" + element, "Product, " + element,
			[][]string{products(element, shapes[:4]...), products(element, shapes[4:]...)}, t.multipliers(1)})
	}
	cubes := [][]string{products("float32", shapes[2]), products("float64", shapes[2])}
	return append(all,
		suite{"product-threads", "Product, 1024³, two threads", cubes, t.multipliers(2)},
		suite{"product-avx2", "Product, 1024³, all held to AVX2", cubes,
			t.multipliers(1, "GODEBUG=cpu.avx512f=off", "MKL_ENABLE_INSTRUCTIONS=AVX2", "OPENBLAS_CORETYPE=Haswell")},
		suite{"ddp", "Data-parallel step, 2 ranks", [][]string{{"ddp"}}, t.trainers(2)},
		suite{"ddp-in-place", "The same with `InPlace`", [][]string{{"ddp"}}, t.trainers(2, "-in-place")},
		suite{"kfac", "K-FAC step, 1 rank", [][]string{{"kfac"}}, t.trainers(1)},
		suite{"gemm-2", "`Gemm`, 4096³, 2 ranks", [][]string{{"gemm:4096"}}, t.distributedMultipliers(2, 1, 2)},
		suite{"gemm-4", "`Gemm`, 4096³, 4 ranks", [][]string{{"gemm:4096"}}, t.distributedMultipliers(4, 1, 2, 4)})
}

func threadsEnv(n int) []string {
	count := strconv.Itoa(n)
	return []string{"GOMAXPROCS=" + count, "OMP_NUM_THREADS=" + count, "OPENBLAS_NUM_THREADS=" + count}
}

func (t tools) lbcomm(ranks int, env []string, flags ...string) contender {
	return contender{"lbcomm", append([]string{t.built("lbcomm"), "run", "-n", strconv.Itoa(ranks), t.built("step")}, flags...), env}
}

// withIntelsKernels makes MKL run its kernels for Intel's processors, which it would not pick on others.
func (t tools) withIntelsKernels(c contender) contender {
	return contender{c.name + " with Intel's kernels", c.command, append(slices.Clip(c.env), "LD_PRELOAD="+t.built("mklintel.so"))}
}

func (t tools) pyTorch(env []string, launch ...string) contender {
	command := slices.Concat([]string{filepath.Join(t.torch, "bin/python")}, launch, []string{"drivers/step.py"})
	return contender{"PyTorch", command, append(slices.Clip(env), harness.KeepHeap, "GLOO_SOCKET_IFNAME=lo")}
}

// multipliers also calls MKL from C, which spares it the time that Python takes.
func (t tools) multipliers(threads int, env ...string) []contender {
	env = append(threadsEnv(threads), env...)
	mkl := contender{"MKL", []string{t.built("mklbench")}, env}
	return []contender{t.lbcomm(1, env), {"OpenBLAS", []string{t.built("openblasbench")}, env}, t.pyTorch(env), mkl, t.withIntelsKernels(mkl)}
}

// trainers runs several ranks of PyTorch both unbound, as torchrun leaves them, and bound to cores.
func (t tools) trainers(ranks int, flags ...string) []contender {
	torch := t.pyTorch(threadsEnv(1), "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", strconv.Itoa(ranks))
	peers := []contender{torch, t.withIntelsKernels(torch)}
	for i := 0; i < 2 && ranks > 1; i++ {
		peers = append(peers, contender{"bound " + peers[i].name, peers[i].command, append(slices.Clip(peers[i].env), "BIND=1")})
	}
	return append([]contender{t.lbcomm(ranks, threadsEnv(1), flags...)}, peers...)
}

// distributedMultipliers runs ScaLAPACK on grids of the given heights.
func (t tools) distributedMultipliers(ranks int, heights ...int) []contender {
	flags := "--mca pml ob1 --mca btl self,sm --bind-to core:overload-allowed"
	if ranks > runtime.NumCPU() {
		flags += " --oversubscribe --mca mpi_yield_when_idle 1"
	}
	if os.Geteuid() == 0 {
		flags += " --allow-run-as-root"
	}
	launch := append([]string{filepath.Join(t.scalapack, "bin/mpiexec"), "-n", strconv.Itoa(ranks)}, strings.Fields(flags)...)
	all := []contender{t.lbcomm(ranks, threadsEnv(1))}
	for _, height := range heights {
		for _, block := range []int{128, 256, 512, 1024} {
			all = append(all, contender{
				fmt.Sprintf("ScaLAPACK on %d×%d with blocks of %d", height, ranks/height, block),
				slices.Concat(launch, []string{t.built("psgemmbench"), strconv.Itoa(height), strconv.Itoa(block)}),
				append(threadsEnv(1), harness.KeepHeap),
			})
		}
	}
	return all
}
