package backend

import "errors"

// The names of what a program can import. Those of back ends are the values of
// Config.Backend and Config.GPUBackend.
const (
	MPI        = "mpi"     // an Opener
	BuiltinGPU = "builtin" // a gpu.Opener
	NCCL       = "nccl"    // a gpu.Opener
	Profiler   = "nvtx"    // a trace.Profiler
)

// remedies says how a program gets what it lacks.
var remedies = map[string]error{
	MPI: errors.New(`this program has no MPI back end: import _ "github.com/lbcomm/lbcomm/engine/mpi", ` +
		`and build with CC=mpicc go build -tags mpi`),
	BuiltinGPU: errors.New(`this program has no GPU back end: import "github.com/lbcomm/lbcomm/engine/cuda"`),
	NCCL:       errors.New(`this program has no NCCL back end: import _ "github.com/lbcomm/lbcomm/engine/nccl"`),
	Profiler:   errors.New("no profiler is attached"),
}

// registered is written only before any communicator is opened. It keeps cgo and the loading of
// C libraries out of the programs that do not import them.
var registered = map[string]any{}

// Register provides what name stands for. Packages call it as they initialise.
func Register[T any](name string, provided T) { registered[name] = provided }

// Lookup returns what is registered under one of the names above, or how to get it.
func Lookup[T any](name string) (T, error) {
	provided, ok := registered[name].(T)
	if !ok {
		return provided, remedies[name]
	}
	return provided, nil
}
