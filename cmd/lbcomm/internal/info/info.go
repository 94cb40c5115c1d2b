// Package info finds what the library would work with, on this machine and in a job.
package info

import (
	"context"
	"errors"
	"os"
	"runtime"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

// formatVersion changes when a field of the JSON goes, or changes its meaning.
const formatVersion = 1

// Info is what was found. In a job, all but Job is rank 0's.
type Info struct {
	Format  int    `json:"format"`
	Version string `json:"version"`
	Host    string `json:"host"`
	Engine
	Processors Processors `json:"processors"`
	CUDA       Library    `json:"cuda"`
	GPUs       []GPU      `json:"gpus"`
	NCCL       Library    `json:"nccl"`
	MPI        Library    `json:"mpi"`
	Job        *Job       `json:"job,omitempty"`
}

// Processors are those that the process may use. Outside Linux only Threads is known.
type Processors struct {
	Threads   int            `json:"threads"`
	Cores     int            `json:"cores"`
	NUMANodes [][]cores.Core `json:"numa_nodes"` // the hardware threads of each core of each
}

// Library says whether an optional library can be used, and if not, why.
type Library struct {
	Available bool   `json:"available"`
	Reason    string `json:"reason,omitempty"`
}

// GPU is a device, in the order of cuda.Open.
type GPU struct {
	Name   string `json:"name"`
	Memory int    `json:"memory_bytes"`
	Err    string `json:"error,omitempty"`
}

// Find joins the job if a launcher has started one. Ranks other than 0 get nil.
func Find(ctx context.Context, version string, layout Layout) (*Info, error) {
	facts, err := findEngine()
	if err != nil {
		return nil, err
	}
	i := &Info{Format: formatVersion, Version: version, Engine: facts, Processors: findProcessors(), GPUs: []GPU{}}
	i.Host, err = os.Hostname()
	if err != nil {
		return nil, err
	}
	if facts.Launcher != "none" {
		i.Job, err = i.findJob(ctx, layout)
		if i.Job == nil {
			return nil, err
		}
	}
	count, err := cuda.Count()
	for ordinal := range count {
		i.GPUs = append(i.GPUs, findGPU(ordinal))
	}
	i.CUDA, i.NCCL, i.MPI = library(err), library(libnccl.System{}.Load()), library(findMPI())
	return i, nil
}

func findProcessors() Processors {
	p := Processors{Threads: runtime.NumCPU(), NUMANodes: cores.Find()}
	for _, node := range p.NUMANodes {
		p.Cores += len(node)
	}
	return p
}

func library(err error) Library {
	if err != nil {
		return Library{Reason: err.Error()}
	}
	return Library{Available: true}
}

func findGPU(ordinal int) (gpu GPU) {
	device, err := cuda.Open(ordinal)
	if err == nil {
		gpu.Name = device.Name()
		_, gpu.Memory, err = device.Memory()
		err = errors.Join(err, device.Close())
	}
	gpu.Err = library(err).Reason
	return gpu
}
