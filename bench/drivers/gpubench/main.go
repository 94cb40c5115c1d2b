// Command gpubench times device collectives among ranks on GPU 0, for
// docs/performance.md. Start it with "lbcomm run", or give it -goroutines.
//
// A time is the median on rank 0 of a call with its Sync, in a loop.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	_ "github.com/lbcomm/lbcomm/engine/nccl"
	"github.com/lbcomm/lbcomm/internal/gpu/cudriver"
	"github.com/lbcomm/lbcomm/internal/gpu/runtime"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
)

const largest = 256 << 20

var (
	goroutines = flag.Int("goroutines", 0, "run so many goroutine ranks")
	route      = flag.String("route", "shared", "shared; peer or nopeer, where each rank poses as a GPU of one node; staged or nccl, where it poses as a node")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpubench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	cfg := engine.Config{Timeout: time.Minute}
	node := "node" + os.Getenv(jobenv.Rank)
	switch *route {
	case "shared", "peer", "nopeer":
	case "staged":
		cfg.HostID = node
	case "nccl":
		cfg.HostID, cfg.GPUBackend = node, "nccl"
		if err := cmp.Or(os.Setenv("NCCL_HOSTID", node), os.Setenv("NCCL_SOCKET_IFNAME", "lo")); err != nil {
			return err
		}
	default:
		return fmt.Errorf("the route is %q, and must be shared, peer, nopeer, staged or nccl", *route)
	}
	if *goroutines > 0 {
		return engine.RunLocal(ctx, *goroutines, cfg, measure)
	}
	c, err := engine.Init(ctx, cfg)
	if err != nil {
		return err
	}
	return cmp.Or(measure(ctx, c), c.Close())
}

// bench is a rank's state. After its first error it does nothing.
type bench struct {
	ctx  context.Context
	c    *engine.Comm
	s    *cuda.Stream
	x, y cuda.Slice[float32]
	err  error
}

func open(c *engine.Comm) (*cuda.Device, error) {
	if *route != "peer" && *route != "nopeer" {
		return cuda.Open(0)
	}
	d, err := runtime.Open(fakegpu.Posed{Driver: cudriver.System{}, NoPeerAccess: *route == "nopeer"}, c.Rank())
	return (*cuda.Device)(d), err
}

func measure(ctx context.Context, c *engine.Comm) error {
	d, err := open(c)
	if err != nil {
		return err
	}
	defer d.Close()
	b := &bench{ctx: ctx, c: c}
	if b.s, err = d.NewStream(); err != nil {
		return err
	}
	values := make([]float32, largest/4)
	for i := range values {
		values[i] = rand.Float32()
	}
	for _, buffer := range []*cuda.Slice[float32]{&b.x, &b.y} {
		if *buffer, err = cuda.Alloc[float32](d, len(values)); err != nil {
			return err
		}
		if err := cuda.Upload(*buffer, values, b.s); err != nil {
			return err
		}
	}
	b.printf("# %s, %d ranks, route %s\n", d.Name(), c.Size(), *route)
	switch *route {
	case "shared":
		b.shared()
		b.free(d)
		b.err = cmp.Or(b.err, c.Barrier(ctx)) // a process that exits stalls the GPU
	case "peer", "nopeer", "staged":
		for _, bytes := range []int{1 << 10, 1 << 20, 16 << 20, largest} {
			b.report("allreduce", bytes, b.median(b.allReduce(bytes, engine.Avg))[0], "")
		}
	default:
		b.againstNCCL()
	}
	return b.err
}

// allReduce works in place. Avg keeps the values from growing to infinity.
func (b *bench) allReduce(bytes int, op engine.Op) func() error {
	x := b.x.Slice(0, bytes/4)
	return func() error { return cuda.AllReduce(b.ctx, b.c, x, x, op, b.s) }
}

// shared compares the bytes that a call must read and write with a plain copy's.
func (b *bench) shared() {
	const copies = 16 // for one Sync, so that the rate is the card's
	n := b.c.Size()
	copying := b.median(func() (err error) {
		for i := 0; i < copies && b.c.Rank() == 0; i++ {
			err = cmp.Or(err, cuda.Copy(b.y, b.x, b.s))
		}
		return err
	})[0] / copies
	b.report("copy", largest, copying, fmt.Sprintf("%.2f TB/s", 2*largest/copying.Seconds()/1e12))
	for _, bytes := range []int{1 << 10, 1 << 20, 16 << 20} {
		b.report("allreduce", bytes, b.median(b.allReduce(bytes, engine.Avg))[0], "")
	}
	const queued = 100
	small := b.allReduce(1<<10, engine.Avg)
	b.report("allreduce", 1<<10, b.median(func() (err error) {
		for range queued {
			err = cmp.Or(err, small())
		}
		return err
	})[0]/queued, fmt.Sprintf("with one Sync for %d calls", queued))
	large := func(name string, buffers int, call func() error) {
		took := b.median(call)[0]
		b.report(name, largest, took, fmt.Sprintf("%.1f%% of the copy rate", 100*float64(buffers)/2*copying.Seconds()/took.Seconds()))
	}
	large("allreduce", 2*n, b.allReduce(largest, engine.Avg))
	block := b.x.Len() / n
	large("allgather", 1+n, func() error { return cuda.AllGather(b.ctx, b.c, b.y.Slice(0, n*block), b.x.Slice(0, block), b.s) })
	large("broadcast", n, func() error { return cuda.Broadcast(b.ctx, b.c, b.x, 0, b.s) })
}

// free times a Free beside a busy stream, and the slowest small copy on another stream meanwhile.
func (b *bench) free(d *cuda.Device) {
	const copies = 500
	busy, err := d.NewStream()
	b.err = cmp.Or(b.err, err)
	if b.err != nil || b.c.Rank() != 0 {
		return
	}
	x, err := cuda.Alloc[float32](d, 1<<20)
	for range copies {
		err = cmp.Or(err, cuda.Copy(b.y, b.x, busy))
	}
	start := time.Now()
	b.err = cmp.Or(err, x.Free())
	b.report("free", 4<<20, time.Since(start), fmt.Sprintf("beside %d queued copies of %d MiB", copies, largest>>20))
	var slowest time.Duration
	for time.Since(start) < 200*time.Millisecond && b.err == nil {
		began := time.Now()
		b.err = cmp.Or(cuda.Copy(b.x.Slice(0, 1), b.x.Slice(1, 2), b.s), b.s.Sync(b.ctx))
		slowest = max(slowest, time.Since(began))
	}
	b.report("copy", 0, slowest, "the slowest on another stream meanwhile")
	b.err = cmp.Or(b.err, busy.Close())
}

// median times calls in turn, as often as fits in half a second.
func (b *bench) median(calls ...func() error) []time.Duration {
	const warmUp, fewest, most = 3, 15, 3000
	times := make([][]time.Duration, len(calls))
	round := func() time.Duration {
		begin := time.Now()
		for i, call := range calls {
			if start := time.Now(); b.err == nil {
				b.err = cmp.Or(call(), b.s.Sync(b.ctx))
				times[i] = append(times[i], time.Since(start))
			}
		}
		return time.Since(begin)
	}
	b.err = cmp.Or(b.err, b.c.Barrier(b.ctx))
	rounds := []int{0}
	for range warmUp {
		rounds[0] = min(most, max(fewest, int(time.Second/2/(round()+1))))
	}
	b.err = cmp.Or(b.err, engine.Broadcast(b.ctx, b.c, rounds, 0))
	for range rounds[0] {
		round()
	}
	medians := make([]time.Duration, len(calls))
	for i := 0; i < len(calls) && b.err == nil; i++ {
		medians[i] = slices.Sorted(slices.Values(times[i][warmUp:]))[rounds[0]/2]
	}
	return medians
}

func (b *bench) report(name string, bytes int, took time.Duration, remark string) {
	b.printf("%-14s %7d KiB %10.1f µs  %s\n", name, bytes>>10, took.Seconds()*1e6, remark)
}

func (b *bench) printf(format string, args ...any) {
	if b.err == nil && b.c.Rank() == 0 {
		fmt.Printf(format, args...)
	}
}
