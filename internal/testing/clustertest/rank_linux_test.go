package clustertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// The test binary is also the program that the tests launch, as "$RANK_PROGRAM MODE".
var modes = map[string]func(context.Context) error{"check": check, "loop": loop, "resume": resume}

func TestMain(m *testing.M) {
	if len(os.Args) != 2 || modes[os.Args[1]] == nil {
		testkit.Main(m)
		return
	}
	if err := modes[os.Args[1]](context.Background()); err != nil {
		if op, ok := errors.AsType[*engine.OpError](err); ok {
			fmt.Printf("blames %v\n", op.Ranks)
		}
		fmt.Println(err)
		os.Exit(1)
	}
}

// check joins the job twice, exchanges data with every rank, and reports how each was reached.
func check(ctx context.Context) error {
	var report string
	for range 2 {
		c, err := engine.Init(ctx, engine.Config{})
		if err != nil {
			return err
		}
		err = exchange(ctx, c)
		report = describe(c)
		if err := errors.Join(err, c.Close()); err != nil {
			return err
		}
	}
	fmt.Println(report)
	return nil
}

// loop exchanges data once, then passes barriers until one fails.
func loop(ctx context.Context) error {
	c, err := engine.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer c.Close()
	err = exchange(ctx, c)
	if err == nil {
		fmt.Println("looping")
	}
	for err == nil {
		time.Sleep(time.Millisecond) // leaves the cores to other tests
		err = c.Barrier(ctx)
	}
	return err
}

// resume exchanges data, stays idle until the file "resume" is there, and exchanges again.
func resume(ctx context.Context) error {
	c, err := engine.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer c.Close()
	if err := exchange(ctx, c); err != nil {
		return err
	}
	fmt.Println("idle")
	for _, err := os.Stat("resume"); err != nil; _, err = os.Stat("resume") {
		time.Sleep(20 * time.Millisecond)
	}
	if err := exchange(ctx, c); err != nil {
		return err
	}
	fmt.Println(describe(c))
	return nil
}

func exchange(ctx context.Context, c *engine.Comm) error {
	n, me := c.Size(), c.Rank()
	for step := 1; step < n; step++ {
		got, from := []int{-1}, (me+n-step)%n
		if _, err := engine.SendRecv(ctx, c, got, []int{me}, from, 0, (me+step)%n, 0); err != nil {
			return err
		}
		if got[0] != from {
			return fmt.Errorf("rank %d sent %d", from, got[0])
		}
	}
	sums := make([]int, 1<<15)
	for i := range sums {
		sums[i] = i + me
	}
	if err := engine.AllReduce(ctx, c, sums, sums, engine.Sum); err != nil {
		return err
	}
	for i, sum := range sums {
		if sum != n*i+n*(n-1)/2 {
			return fmt.Errorf("sum %d is %d", i, sum)
		}
	}
	return nil
}

// describe returns a line such as "rank 1 on a: shm - tcp tcp".
func describe(c *engine.Comm) string {
	transports := slices.Repeat([]string{""}, c.Size())
	for route, traffic := range c.Stats().Wire {
		if traffic.BytesSent > 0 {
			transports[route.Peer] += route.Transport
		}
	}
	transports[c.Rank()] = "-"
	host, _ := os.Hostname()
	return fmt.Sprintf("rank %d on %s: %s", c.Rank(), host, strings.Join(transports, " "))
}

// reports returns what check prints when rank i runs on hosts[i].
func reports(hosts ...string) []string {
	var lines []string
	for rank, host := range hosts {
		line := fmt.Sprintf("rank %d on %s:", rank, host)
		for peer, theirs := range hosts {
			switch {
			case peer == rank:
				line += " -"
			case theirs == host:
				line += " shm"
			default:
				line += " tcp"
			}
		}
		lines = append(lines, line)
	}
	return lines
}
