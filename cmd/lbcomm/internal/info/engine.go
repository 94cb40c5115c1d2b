package info

import (
	"errors"
	"net/netip"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/bootstrap/iface"
	"github.com/lbcomm/lbcomm/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
	"github.com/lbcomm/lbcomm/internal/kernel/reduce"
)

// Engine is what the engine would start from.
type Engine struct {
	Launcher       string           `json:"launcher"`
	Vectors        string           `json:"vector_instructions"`         // those that the reductions use
	ProductVectors string           `json:"product_vector_instructions"` // and the matrix product
	Interfaces     []Interface      `json:"interfaces"`                  // those that LBCOMM_IFACE allows
	Settings       []config.Setting `json:"settings"`
}

// Interface is a running network interface.
type Interface struct {
	Name  string       `json:"name"`
	Addrs []netip.Addr `json:"addresses"`
}

// findEngine fails if no job could start in this environment.
func findEngine() (Engine, error) {
	cfg, err := config.Config{}.Resolve()
	if err != nil {
		return Engine{}, err
	}
	place, err := launcher.Find(cfg.Launcher)
	if err != nil {
		return Engine{}, err
	}
	e := Engine{Launcher: place.Launcher, Vectors: reduce.Instructions(), ProductVectors: gemm.Instructions(), Settings: cfg.Settings()}
	interfaces, err := iface.Allowed(cfg.Iface)
	for _, i := range interfaces {
		e.Interfaces = append(e.Interfaces, Interface(i))
	}
	return e, err
}

func findMPI() error {
	if _, err := backend.Lookup[backend.Opener](backend.MPI); err != nil {
		return errors.New("not in this build, which needs CC=mpicc and -tags mpi")
	}
	return nil
}
