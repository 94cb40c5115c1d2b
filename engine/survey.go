package engine

import (
	"errors"
	"os"
	"strings"

	"github.com/lbcomm/lbcomm/engine/internal/backend"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/iface"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/engine/internal/reduce"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/survey"
)

func init() { survey.Engine, survey.MPI = findFacts, findMPI }

func findMPI() error {
	if backend.MPI == nil {
		return errors.New("not in this build, which needs CC=mpicc and -tags mpi")
	}
	return nil
}

func findFacts() (survey.Facts, error) {
	cfg, err := Config{}.resolve()
	if err != nil {
		return survey.Facts{}, err
	}
	place, err := launcher.Find(cfg.Launcher)
	if err != nil {
		return survey.Facts{}, err
	}
	facts := survey.Facts{Launcher: place.Launcher, Vectors: reduce.Instructions()}
	for _, v := range cfg.variables() {
		s := survey.Setting{Name: v.name, Value: v.show(), Set: strings.TrimSpace(os.Getenv(v.name)) != ""}
		if v.name == jobenv.Token && s.Set {
			s.Value = "(hidden)"
		}
		facts.Settings = append(facts.Settings, s)
	}
	interfaces, err := iface.Allowed(cfg.Iface)
	for _, i := range interfaces {
		facts.Interfaces = append(facts.Interfaces, survey.Interface(i))
	}
	return facts, err
}
