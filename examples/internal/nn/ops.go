package nn

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/lbcomm/lbcomm/matrix"
)

// Float is the element type of a model.
type Float interface{ float32 | float64 }

// The optimizer's constants.
const (
	Momentum    = 0.9
	WeightDecay = 1e-4
)

// InitialWeights returns a row-major inputs×outputs matrix of normal draws, scaled
// so that a rectified layer keeps the variance of its input.
func InitialWeights[T Float](random *rand.Rand, inputs, outputs int) []T {
	w := make([]T, inputs*outputs)
	for i := range w {
		w[i] = T(random.NormFloat64() * math.Sqrt(2/float64(inputs)))
	}
	return w
}

// Brightness converts a pixel to a value from 0 to 1.
func Brightness[T Float](pixel byte) T { return T(pixel) * (1.0 / 255) }

// setBrightnesses converts pixels by a table, which is quicker than arithmetic.
func setBrightnesses(x []float32, pixels []byte) {
	x = x[:len(pixels)]
	for i, pixel := range pixels {
		x[i] = brightnesses[pixel]
	}
}

var brightnesses = func() (table [256]float32) {
	for pixel := range table {
		table[pixel] = Brightness[float32](byte(pixel))
	}
	return table
}()

// Rectify sets negative activations to zero.
func Rectify[T Float](x []T) {
	for i, v := range x {
		x[i] = max(v, 0)
	}
}

// RectifyGrad carries the errors dx back through the Rectify that produced x.
func RectifyGrad[T Float](dx, x []T) {
	dx = dx[:len(x)]
	for i, v := range x {
		slope := 0 // an integer, which is chosen without a branch that would be mispredicted
		if v > 0 {
			slope = 1
		}
		dx[i] *= T(slope)
	}
}

// CrossEntropy scores one sample's logits against its label, and replaces them
// with weight times the gradient of the loss.
func CrossEntropy[T Float](logits []T, label int, weight T) Score {
	top := slices.Max(logits)
	score := Score{Samples: 1, TotalLoss: float64(top - logits[label])}
	if slices.Index(logits, top) == label {
		score.Correct = 1
	}
	var sum float64
	for i, v := range logits {
		logits[i] = T(math.Exp(float64(v - top)))
		sum += float64(logits[i])
	}
	for i := range logits {
		logits[i] *= weight / T(sum)
	}
	logits[label] -= weight
	score.TotalLoss += math.Log(sum)
	return score
}

// Descend takes one step of gradient descent with momentum and weight decay, on the host or a device.
func Descend[T Float](weights, velocity, grad matrix.Matrix[T], rate T) error {
	return cmp.Or(
		matrix.AddScaled(velocity, grad, Momentum, velocity),
		matrix.AddScaled(velocity, velocity, WeightDecay, weights),
		matrix.AddScaled(weights, weights, -rate, velocity))
}

// Rate returns the learning rate for a step: it rises to peak over the first
// twentieth of the run, and falls to zero at its end.
func Rate(peak float64, step, steps int) float64 {
	return peak * min(20*float64(step+1), float64(steps-step)) / float64(steps)
}
