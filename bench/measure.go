//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/internal/bytesize"
)

// measure runs the contenders in turn, round after round, and returns their medians.
// A peer that fails ends the run: leaving it out would flatter lbcomm.
func (r rig) measure(ctx context.Context, s suite, wanted bytesize.List, rounds int) ([]row, error) {
	sizes := s.sizesOr(wanted)
	contenders, err := r.contenders(s, sizes)
	if err != nil {
		log.Printf("%s is left out: %v", s.name, err)
		return nil, nil
	}
	samples := make([][]series, len(contenders)) // by contender and size
	for i := range samples {
		samples[i] = make([]series, len(sizes))
	}
	for round := range rounds {
		log.Printf("%s: round %d of %d", s.name, round+1, rounds)
		for turn := range contenders {
			i := (turn + round) % len(contenders) // nobody always runs first
			values, distance, err := contenders[i].run(ctx, sizes)
			if err != nil {
				return nil, err
			}
			for k, value := range values {
				sample := &samples[i][k]
				sample.values = append(sample.values, value)
				sample.distances = append(sample.distances, distance)
			}
		}
	}

	var rows []row
	for k, size := range sizes {
		for i, c := range contenders {
			sample := samples[i][k]
			ratio := 1.0
			if c.library != ours {
				ratio = sample.ratioTo(samples[0][k]) // lbcomm is the first
			}
			rows = append(rows, row{s.name, size, c.library, c.setting, rounds, harness.Median(sample.values), ratio, harness.Median(sample.distances)})
		}
	}
	return rows, nil
}

// run returns the driver's value at each size, and the distance between the cores if it held.
func (c contender) run(ctx context.Context, sizes bytesize.List) (values []float64, distance float64, err error) {
	distance = harness.CoreDistance()
	text, err := harness.Output(ctx, c.env, c.command...)
	if err != nil {
		return nil, 0, err
	}
	if !alike(distance, harness.CoreDistance()) {
		distance = 0
	}
	values, err = parseDriver(text, sizes)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", strings.Join(c.command, " "), err)
	}
	return values, distance, nil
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
