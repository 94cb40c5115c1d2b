//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/internal/bytesize"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

// measure runs the contenders in turn, round after round, and returns their medians.
// A peer that fails ends the run: leaving it out would flatter lbcomm.
func (r rig) measure(ctx context.Context, s suite, wanted bytesize.List, rounds int) ([]row, error) {
	sizes, libraries := s.sizes(wanted), r.libraries
	if len(sizes) == 0 {
		return nil, nil
	}
	if s.cost != "" {
		libraries = libraries[:1]
	}
	// The drivers want a size even for a barrier, which reports 0.
	asked := sizes
	if s.op == "barrier" {
		asked = bytesize.List{4}
	}
	var contenders []contender
	for _, l := range libraries {
		contenders = append(contenders, l.contenders(s, asked.String(), s.ranks > r.cores)...)
	}

	samples := make([][][]float64, len(contenders)) // by contender, size and round
	for i := range samples {
		samples[i] = make([][]float64, len(sizes))
	}
	for round := range rounds {
		log.Printf("%s: round %d of %d", s.name, round+1, rounds)
		for turn := range contenders {
			i := (turn + round) % len(contenders) // nobody always runs first
			text, err := harness.Output(ctx, contenders[i].env, contenders[i].command...)
			if err != nil {
				return nil, err
			}
			values, err := parseDriver(text, sizes)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", strings.Join(contenders[i].command, " "), err)
			}
			for k, value := range values {
				samples[i][k] = append(samples[i][k], value)
			}
		}
	}

	var rows []row
	for k, size := range sizes {
		for i, c := range contenders {
			w := row{s.name, size, c.library, c.setting, rounds, harness.Median(samples[i][k]), 1}
			if c.library != ours {
				w.ratio = harness.MedianRatio(samples[i][k], samples[0][k]) // lbcomm is the first
			}
			rows = append(rows, w)
		}
	}
	return rows, nil
}

// isolateNetwork moves the calling goroutine, and so the commands that it starts, into
// a network namespace that has only loopback. No library can then pick a slower interface.
func isolateNetwork() error {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback)
}
