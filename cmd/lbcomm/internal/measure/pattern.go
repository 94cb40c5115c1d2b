package measure

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/bytesize"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

// A pattern is a sequence of calls as a program makes them, on float32 host memory.
// Each must stay as in bench/drivers/mpibench.c.
type pattern struct {
	sizes bytesize.List // by default
	// lengths returns the elements in each of its buffers, for a size of n elements.
	lengths func(n int) []int
	bind    func(ctx context.Context, c *engine.Comm, t trial, dst, src [][]float32) (call, release func() error, err error)
	// averages says that the result is the mean over the ranks, which is right within rounding.
	averages bool
}

const (
	distinctLengths  = 24
	requestsInFlight = 16
)

var smallSizes = bytesize.List{8, 4 << 10, 256 << 10}

var patterns = []verb{
	{name: "sizes", oneBuffer: true, calls: distinctLengths, busPerRank: 2, pattern: &pattern{
		sizes: bytesize.List{288}, lengths: risingLengths, bind: bindSizes,
	}},
	{name: "fresh", separate: true, busPerRank: 2, pattern: &pattern{
		sizes: bytesize.List{32 << 10, 256 << 10, 2 << 20, 16 << 20}, lengths: equalLengths(1), bind: bindFresh,
	}},
	{name: "requests", oneBuffer: true, calls: requestsInFlight, busPerRank: 2, pattern: &pattern{
		sizes: smallSizes, lengths: equalLengths(requestsInFlight), bind: bindRequests,
	}},
	{name: "window", origin: fromPartner, separate: true, pair: true, calls: window, pattern: &pattern{
		sizes: smallSizes, lengths: equalLengths(window), bind: bindWindow,
	}},
	{name: "gradients", oneBuffer: true, busPerRank: 2, pattern: &pattern{
		sizes: bytesize.List{1 << 20, 25 << 20}, lengths: func(int) []int { return resNet50() }, bind: bindGradients, averages: true,
	}},
}

func equalLengths(buffers int) func(int) []int {
	return func(n int) []int { return slices.Repeat([]int{n}, buffers) }
}

func risingLengths(n int) (lengths []int) {
	for i := 1; i <= distinctLengths; i++ {
		lengths = append(lengths, (n*i+distinctLengths-1)/distinctLengths)
	}
	return lengths
}

// resNet50 returns the lengths of that network's parameters, in the order of the forward pass.
func resNet50() (lengths []int) {
	convolve := func(in, out, kernel int) { // with the scale and shift of its batch normalization
		lengths = append(lengths, in*out*kernel*kernel, out, out)
	}
	channels := 64
	convolve(3, channels, 7)
	for stage, blocks := range []int{3, 4, 6, 3} {
		width := 64 << stage
		for block := range blocks {
			convolve(channels, width, 1)
			convolve(width, width, 3)
			convolve(width, 4*width, 1)
			if block == 0 { // the shortcut's projection
				convolve(channels, 4*width, 1)
			}
			channels = 4 * width
		}
	}
	return append(lengths, channels*1000, 1000)
}

// bindSizes makes a blocking allreduce of each buffer in turn.
func bindSizes(ctx context.Context, c *engine.Comm, _ trial, buffers, _ [][]float32) (call, release func() error, err error) {
	return func() error {
		for _, b := range buffers {
			if err := engine.AllReduce(ctx, c, b, b, engine.Sum); err != nil {
				return err
			}
		}
		return nil
	}, nil, nil
}

// bindFresh writes a buffer, allreduces it, and reads an element of each cache line.
func bindFresh(ctx context.Context, c *engine.Comm, _ trial, dst, src [][]float32) (call, release func() error, err error) {
	const piece = 1 << 16
	buffer := dst[0]
	return func() error {
		// Go's copy of a megabyte or more bypasses the cache, which neither arithmetic nor C's memcpy does.
		for i := 0; i < len(buffer); i += piece {
			copy(buffer[i:min(i+piece, len(buffer))], src[0][i:])
		}
		if err := engine.AllReduce(ctx, c, buffer, buffer, engine.Sum); err != nil {
			return err
		}
		var sum float32
		for i := 0; i < len(buffer); i += 16 {
			sum += buffer[i]
		}
		if sum < 0 { // which also keeps the compiler from dropping the loop
			return errors.New("a sum of positive numbers is negative")
		}
		return nil
	}, nil, nil
}

// bindRequests starts an allreduce of each buffer, and waits for all.
func bindRequests(ctx context.Context, c *engine.Comm, _ trial, buffers, _ [][]float32) (call, release func() error, err error) {
	requests := make([]*async.Request, len(buffers))
	return func() error {
		for i, b := range buffers {
			requests[i] = engine.IAllReduce(ctx, c, b, b, engine.Sum)
		}
		return async.WaitAll(requests...)
	}, nil, nil
}

// bindWindow has ranks 0 and 1 start a receive and a send for each buffer, and wait for all.
func bindWindow(ctx context.Context, c *engine.Comm, t trial, dst, src [][]float32) (call, release func() error, err error) {
	if t.idle() {
		dst, src = nil, nil
	}
	partner := 1 - t.rank
	requests := make([]*async.Request, len(dst)+len(src))
	return func() error {
		for i, b := range dst {
			requests[i] = engine.IRecv(ctx, c, b, partner, dataTag, nil)
		}
		for i, b := range src {
			requests[len(dst)+i] = engine.ISend(ctx, c, b, partner, dataTag)
		}
		return async.WaitAll(requests...)
	}, nil, nil
}

// bindGradients makes a Synchronizer's step, with buckets of the trial's size.
func bindGradients(ctx context.Context, c *engine.Comm, t trial, buffers, _ [][]float32) (call, release func() error, err error) {
	var grads []*matrix.Dense[float32]
	for _, b := range buffers {
		grads = append(grads, matrix.NewDense(1, len(b), b))
	}
	s, err := trainer.NewSynchronizer(ctx, c, grads, trainer.SyncConfig{BucketBytes: t.bytes})
	if err != nil {
		return nil, nil, err
	}
	return func() error {
		if _, err := s.Begin(ctx, 1); err != nil {
			return err
		}
		for _, grad := range slices.Backward(grads) {
			if err := s.Ready(grad); err != nil {
				return err
			}
		}
		return s.Wait()
	}, s.Close, nil
}

// open returns the pattern's workload. Its buffers are consecutive parts of one allocation.
func (p *pattern) open(ctx context.Context, s *session, t trial) (workload, error) {
	lengths := p.lengths(t.count())
	m := hostMemory[float32]{s.comm, s.Alloc}
	total := sum(lengths)
	allocated := total
	if !t.inPlace {
		allocated *= 2
	}
	all, err := m.Alloc(allocated)
	if err != nil {
		return workload{}, err
	}
	dst, src := all[:total], all[len(all)-total:]

	// A program's context can be cancelled, and the library has to watch it.
	ctx, cancel := context.WithCancel(ctx)
	call, release, err := p.bind(ctx, s.comm, t, split(dst, lengths), split(src, lengths))
	closeAll := func() (err error) {
		if release != nil {
			err = release()
		}
		cancel()
		return errors.Join(err, m.Free(all))
	}
	if err != nil {
		return workload{}, errors.Join(err, closeAll())
	}
	own := cycle(toFloat32, func(i int) float64 { return t.input(t.rank, i) })
	return workload{
		call:  call,
		wait:  func() error { return nil },
		fill:  func() error { tile(src, own); return nil },
		clear: func() error { clear(dst); return nil },
		wrong: func() (int, error) { return p.countWrong(t, dst), nil },
		close: closeAll,
	}, nil
}

func (p *pattern) countWrong(t trial, result []float32) (wrong int) {
	if t.idle() {
		return 0
	}
	divisor, tolerance := 1.0, 0.0
	if p.averages {
		divisor, tolerance = float64(t.ranks), float64(t.ranks)*0x1p-23
	}
	var want [period]float64
	for i := range want {
		want[i] = t.expected(0, i) / divisor
	}
	for run := range slices.Chunk(result, period) {
		for i, x := range run {
			if right := math.Abs(float64(x)-want[i]) <= tolerance*want[i]; !right {
				wrong++
			}
		}
	}
	return wrong
}

func split(buffer []float32, lengths []int) (parts [][]float32) {
	for _, n := range lengths {
		parts = append(parts, buffer[:n])
		buffer = buffer[n:]
	}
	return parts
}
