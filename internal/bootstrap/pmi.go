package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"sync"

	"github.com/lbcomm/lbcomm/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/internal/bootstrap/pmi"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
)

// errNoPMI marks a session that was over before this Join: a wrapper has closed
// the socket, an earlier program has used it, or an earlier Join has failed in it.
var errNoPMI = errors.New("to do without PMI, set LBCOMM_ADDR")

// pmiOutcome is what a PMI session has told.
type pmiOutcome struct {
	rank, size int
	message    string // rank 0's invitation
}

// onlySession keeps the outcome of the process's only PMI session for later Joins.
var onlySession struct {
	sync.Once
	outcome pmiOutcome
	err     error
}

func (o *Options) pmiSession(ctx context.Context, place launcher.Place) (pmiOutcome, error) {
	first := false
	onlySession.Do(func() {
		first = true
		onlySession.outcome, onlySession.err = o.runPMI(ctx, place)
	})
	if err := onlySession.err; err != nil && !first && !errors.Is(err, errNoPMI) {
		return pmiOutcome{}, fmt.Errorf("an earlier Init used up the only PMI session (%w): %w", err, errNoPMI)
	}
	o.usedPMI = onlySession.err == nil
	return onlySession.outcome, onlySession.err
}

func (o Options) runPMI(ctx context.Context, place launcher.Place) (pmiOutcome, error) {
	var conn net.Conn
	var err error
	if place.PMIPort != "" {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", place.PMIPort)
	} else {
		conn, err = socket.Inherited(place.PMIFD, net.FileConn)
	}
	if err != nil {
		return pmiOutcome{}, fmt.Errorf("cannot reach the launcher's PMI: %w; %w", err, errNoPMI)
	}
	defer conn.Close()
	session := pmi.NewSession(conn)
	if place.PMIPort != "" {
		place.Rank, place.Size, err = session.Introduce(ctx, place.Rank)
		if err != nil {
			return pmiOutcome{}, err
		}
	}
	if err := session.Init(ctx); err != nil && ctx.Err() == nil {
		return pmiOutcome{}, fmt.Errorf("%w; %w", err, errNoPMI)
	}
	o.Rank = place.Rank
	message, err := session.Broadcast(ctx, place.Rank, o.invite(place).String())
	return pmiOutcome{place.Rank, place.Size, message}, err
}

var mpiLibrary = regexp.MustCompile(`/lib(mpi|mpich|mpi_\w+|pmi2?)\.so`)

// hasMPILibrary reports whether the process has loaded a library that needs the PMI session.
func hasMPILibrary() bool {
	mappings, _ := os.ReadFile("/proc/self/maps") // other systems have no such file
	return mpiLibrary.Match(mappings)
}
