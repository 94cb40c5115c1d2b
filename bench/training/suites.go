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

// contender is a library at one of its settings. Its command takes the cases as arguments,
// and prints a line of case,microseconds for each.
type contender struct {
	name         string
	command, env []string
	// An example instead has one case, which its flags set, and prints "median step X ms".
	isExample bool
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

// factors have as many samples as a batch, which leaves the larger ones singular, and then enough for full rank.
func factors() (cases []string) {
	for _, element := range []string{"float32", "float64"} {
		for _, sizes := range []string{"129:256", "1025:256", "1025:4096"} {
			cases = append(cases, "eigen:"+element+":"+sizes)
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
		suite{"eigen", "`SymmetricEigen` of K-FAC factors", [][]string{factors()}, t.eigensolvers()},
		suite{"ddp", "Data-parallel step, 2 ranks", [][]string{{"ddp"}}, t.trainers(2)},
		suite{"ddp-in-place", "The same with `InPlace`", [][]string{{"ddp"}}, t.trainers(2, "-in-place")},
		suite{"kfac", "K-FAC step, 1 rank", [][]string{{"kfac"}}, t.trainers(1)},
		suite{"kfac-async", "K-FAC step, 1+1 ranks with `Async` against 1 rank", [][]string{{"kfac"}},
			append([]contender{t.lbcomm("step", 2, threadsEnv(1), "-subgrids")}, t.torchrun("step.py", 1)...)},
		suite{"transformer-tensor", "Transformer step, tensor-parallel on 2 ranks", [][]string{{"tensor"}},
			t.transformers("-tensor 2 -stages 1 -micro 1")},
		suite{"transformer-pipeline", "Transformer step, pipelined on 2 ranks", [][]string{{"pipeline"}},
			t.transformers("-tensor 1 -stages 2 -micro 4")},
		suite{"gemm-2", "`Gemm`, 4096³, 2 ranks", [][]string{{"gemm:4096"}}, t.distributedMultipliers(2, 1, 2)},
		suite{"gemm-4", "`Gemm`, 4096³, 4 ranks", [][]string{{"gemm:4096"}}, t.distributedMultipliers(4, 1, 2, 4)})
}

func threadsEnv(n int) []string {
	count := strconv.Itoa(n)
	return []string{"GOMAXPROCS=" + count, "OMP_NUM_THREADS=" + count, "OPENBLAS_NUM_THREADS=" + count}
}

func (t tools) lbcomm(program string, ranks int, env []string, flags ...string) contender {
	launch := []string{t.built("lbcomm"), "run", "-n", strconv.Itoa(ranks), t.built(program)}
	return contender{name: "lbcomm", command: append(launch, flags...), env: env}
}

// with returns c under another name, with one more variable in its environment.
func (c contender) with(name, variable string) contender {
	c.name, c.env = name, append(slices.Clip(c.env), variable)
	return c
}

// withIntelsKernels makes MKL run its kernels for Intel's processors, which it would not pick on others.
func (t tools) withIntelsKernels(c contender) contender {
	return c.with(c.name+" with Intel's kernels", "LD_PRELOAD="+t.built("mklintel.so"))
}

func (t tools) pyTorch(script string, env []string, launch ...string) contender {
	command := slices.Concat([]string{filepath.Join(t.torch, "bin/python")}, launch, []string{"drivers/" + script})
	return contender{name: "PyTorch", command: command, env: append(slices.Clip(env), harness.KeepHeap, "GLOO_SOCKET_IFNAME=lo")}
}

// multipliers also calls MKL from C, which spares it the time that Python takes.
func (t tools) multipliers(threads int, env ...string) []contender {
	env = append(threadsEnv(threads), env...)
	mkl := contender{name: "MKL", command: []string{t.built("mklbench")}, env: env}
	openBLAS := contender{name: "OpenBLAS", command: []string{t.built("openblasbench")}, env: env}
	return []contender{t.lbcomm("step", 1, env), openBLAS, t.pyTorch("step.py", env), mkl, t.withIntelsKernels(mkl)}
}

func (t tools) eigensolvers() []contender {
	torch := t.pyTorch("step.py", threadsEnv(1))
	return []contender{t.lbcomm("step", 1, threadsEnv(1)), torch, t.withIntelsKernels(torch)}
}

// torchrun runs several ranks of PyTorch both unbound, as torchrun leaves them, and bound to cores.
func (t tools) torchrun(script string, ranks int) []contender {
	torch := t.pyTorch(script, threadsEnv(1), "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", strconv.Itoa(ranks))
	peers := []contender{torch, t.withIntelsKernels(torch)}
	for i := 0; i < 2 && ranks > 1; i++ {
		peers = append(peers, peers[i].with("bound "+peers[i].name, "BIND=1"))
	}
	return peers
}

func (t tools) trainers(ranks int, flags ...string) []contender {
	return append([]contender{t.lbcomm("step", ranks, threadsEnv(1), flags...)}, t.torchrun("step.py", ranks)...)
}

// transformers gives examples/transformer the model of transformer.py, and as many steps.
func (t tools) transformers(layout string) []contender {
	const model = "-layers 4 -width 256 -heads 4 -context 128 -batch 16 -steps 11 "
	ours := t.lbcomm("transformer", 2, threadsEnv(1), strings.Fields(model+layout)...)
	ours.isExample = true
	return append([]contender{ours}, t.torchrun("transformer.py", 2)...)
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
	all := []contender{t.lbcomm("step", ranks, threadsEnv(1))}
	for _, height := range heights {
		for _, block := range []int{128, 256, 512, 1024} {
			all = append(all, contender{
				name:    fmt.Sprintf("ScaLAPACK on %d×%d with blocks of %d", height, ranks/height, block),
				command: slices.Concat(launch, []string{t.built("psgemmbench"), strconv.Itoa(height), strconv.Itoa(block)}),
				env:     append(threadsEnv(1), harness.KeepHeap),
			})
		}
	}
	return all
}
