//go:build linux

// Checkpoint compares checkpoint.Save and Load with a plain synced write and a plain read of
// as many bytes by one rank, in the same run. Both reads come from the page cache, unless -cold is set.
// The plain read is one system call into memory that is mapped already, while Load may use several cores.
//
//	go run ./drivers/checkpoint -dir DIR rows:1 rows:10000 rows:100000
//	lbcomm run -n 2 ./drivers/checkpoint -dir DIR rows:1 cols:1 cols:64 copies:64
//
// A case is a layout and a number of float32 matrices, which share -mib MiB. With -each they
// have a fixed size instead, which shows how time grows with their number.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

var (
	parent = flag.String("dir", os.TempDir(), "where to make a scratch `directory`; all ranks must see it")
	mib    = flag.Int("mib", 1024, "the MiB in all matrices together")
	each   = flag.Int("each", 0, "the KiB in each matrix, instead of -mib")
	rounds = flag.Int("rounds", 3, "the measurements of each case")
	cold   = flag.Bool("cold", false, "drop the files from the page cache before reading them")
)

var layouts = map[string]matrix.Layout{
	"rows":   {Rows: matrix.VC, Cols: matrix.Star},
	"cols":   {Rows: matrix.Star, Cols: matrix.VC},
	"copies": {Rows: matrix.Star, Cols: matrix.Star},
}

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := engine.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer c.Close()
	g, err := grid.New(ctx, c, 0)
	if err != nil {
		return err
	}
	var dir string
	if c.Rank() == 0 {
		if dir, err = os.MkdirTemp(*parent, "checkpoint"); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	if err := lbcomm.Broadcast(ctx, c, &dir, 0); err != nil {
		return err
	}
	table := [][]string{{"Case", "Ranks", "MiB", "Write, s", "Save, s", "Ratio", "Read, s", "Load, s", "Ratio", "Ratio of both", "MiB beyond the share"}}
	for _, name := range flag.Args() {
		row, err := measure(ctx, g, dir, name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		table = append(table, row)
	}
	if c.Rank() == 0 {
		fmt.Print(harness.Table(table))
	}
	return nil
}

// newState returns the matrices of a case, and the bytes in them all.
func newState(g *grid.Grid, name string) (s checkpoint.State, size int, err error) {
	kind, number, _ := strings.Cut(name, ":")
	layout, known := layouts[kind]
	count, err := strconv.Atoi(number)
	if !known || err != nil || count < 1 {
		return nil, 0, errors.New("a case is rows:N, cols:N or copies:N")
	}
	elements := *mib << 20 / 4 / count
	if *each > 0 {
		elements = *each << 10 / 4
	}
	cols := 1
	for cols*cols < elements {
		cols *= 2
	}
	s = checkpoint.State{}
	for k := range count {
		d, err := matrix.NewDist[float32](g, elements/cols, cols, layout)
		if err == nil {
			err = d.Fill(func(i, j int) float32 { return float32(i ^ j ^ k) })
		}
		if err != nil {
			return nil, 0, err
		}
		s[fmt.Sprintf("layers.%d.weight", k)] = d
	}
	return s, count * (elements / cols) * cols * 4, nil
}

func measure(ctx context.Context, g *grid.Grid, dir, name string) ([]string, error) {
	s, size, err := newState(g, name)
	if err != nil {
		return nil, err
	}
	m := meter{ctx: ctx, comm: g.Comm()}
	var plain []byte
	if m.comm.Rank() == 0 {
		plain = make([]byte, size)
		for i := range plain {
			plain[i] = byte(i)
		}
	}
	file, saved := filepath.Join(dir, "plain"), filepath.Join(dir, "saved")
	var write, read, save, load, plainBoth, ourBoth []float64
	for i := range *rounds {
		write = append(write, m.alone(func() error { return writeSynced(file, plain) }))
		m.alone(func() error { return dropIfCold(dir) })
		read = append(read, m.alone(func() error { return readInto(file, plain) }))
		m.alone(func() error { return removeSynced(file) })

		save = append(save, m.together(func() error { return checkpoint.Save(ctx, m.comm, saved, s) }))
		m.alone(func() error { return dropIfCold(saved) })
		load = append(load, m.together(func() error { return checkpoint.Load(ctx, m.comm, saved, s) }))
		m.alone(func() error { return removeSynced(saved) })

		plainBoth, ourBoth = append(plainBoth, write[i]+read[i]), append(ourBoth, save[i]+load[i])
	}
	median := func(seconds []float64) string { return fmt.Sprintf("%.3f", harness.Median(seconds)) }
	ratio := func(ours, plain []float64) string { return fmt.Sprintf("%.2f", harness.MedianRatio(ours, plain)) }
	return []string{
		name, strconv.Itoa(m.comm.Size()), strconv.Itoa(size >> 20), median(write), median(save), ratio(save, write),
		median(read), median(load), ratio(load, read), ratio(ourBoth, plainBoth), fmt.Sprintf("%.1f", m.peak/(1<<20)),
	}, m.err
}
