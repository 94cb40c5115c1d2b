package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/rendezvous"
	"github.com/lbcomm/lbcomm/engine/internal/settings"
	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// locate fills in the rank's place, and returns where its job meets.
func locate(_ context.Context, o *Options) (_ rendezvous.Point, err error) {
	if o.Size == 0 {
		o.Rank, o.Size = 0, 1
		if os.Getenv(jobenv.Size) != "" {
			if o.Size, err = settings.Int(os.Getenv(jobenv.Size)); err != nil {
				return nil, fmt.Errorf("%s: %w", jobenv.Size, err)
			}
			if o.Rank, err = settings.Int(os.Getenv(jobenv.Rank)); err != nil {
				return nil, fmt.Errorf("%s: %w", jobenv.Rank, err)
			}
		}
	}
	if err := CheckPlace(o.Rank, o.Size); err != nil || o.Size == 1 {
		return nil, err
	}
	if o.Addr == "" {
		return nil, errors.New("the ranks have no place to meet: set LBCOMM_ADDR")
	}
	addr, err := settings.ParseAddr(o.Addr)
	if err != nil {
		return nil, err
	}
	if addr.File != "" {
		return rendezvous.File{Path: addr.File, ID: uuid.New()}, nil
	}
	point := rendezvous.Address{Host: addr.Host, Port: addr.Port}
	if o.Addr == os.Getenv(jobenv.Addr) {
		point.ListenFD, _ = strconv.Atoi(os.Getenv(jobenv.ListenFD))
	}
	return point, nil
}

// Launchers lists the values of Options.Launcher.
func Launchers() []string { return []string{"auto"} }
