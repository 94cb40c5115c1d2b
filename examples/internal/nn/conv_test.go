package nn

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
)

// These have windows that overlap, of odd and even sizes, and one that is larger than its image.
var convs = []Conv{{Window: 5, Stride: 3, Channels: 3}, {Window: 4, Stride: 3, Channels: 4}, {Window: 5, Stride: 1, Channels: 3}}

// noise returns images without a black background, on which the rectifiers would sit at their kink.
func noise(samples int) fashion.Set {
	s := fashion.Set{Images: make([]byte, samples*fashion.Pixels), Labels: make([]byte, samples)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(s.Images) // never fails
	for i := range s.Labels {
		s.Labels[i] = byte(i)
	}
	return s
}

func TestConvGradientsMatchFiniteDifferences(t *testing.T) {
	checkGradients(t, NewConv(1, convs, 6), noise(3), len(convs)+2)
}

func TestConvMatchesItsDefinition(t *testing.T) {
	const samples = 2
	net := NewConv(1, convs)
	for _, l := range net.Layers {
		l.Weights.Set(l.rows-1, 0, 0.5) // a bias
	}
	net.Forward(noise(samples))
	for i, c := range convs {
		l := net.Layers[i]
		image, side := l.patches.Image, l.patches.Side
		pixel := func(sample, y, x, channel int) float32 {
			if min(y, x) < 0 || max(y, x) >= image.Side {
				return 0
			}
			return l.source.At(sample, (y*image.Side+x)*image.Channels+channel)
		}
		require.Equal(t, []int{100, 16, 16}[i], l.Positions)
		for row := range samples * l.Positions {
			top, left := row/side%side*c.Stride-c.Window/2, row%side*c.Stride-c.Window/2
			for out := range c.Channels {
				sum := l.Weights.At(l.rows-1, out)
				for k := range l.rows - 1 {
					at := k / image.Channels
					sum += l.Weights.At(k, out) * pixel(row/l.Positions, top+at/c.Window, left+at%c.Window, k%image.Channels)
				}
				require.InDelta(t, max(sum, 0), l.outputs.At(row, out), 1e-5, "layer %d, row %d", i, row)
			}
		}
	}
}
