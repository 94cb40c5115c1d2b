package vector

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func testUpdate[F Float](t *testing.T) {
	random := rand.New(rand.NewPCG(14, 0))
	k := Coefficients[F]{Scale: 0.7, Decay: 0.99, Rate: 0.03, Beta: 0.95, Gain1: 0.1, Gain2: 0.05, Unbias: 1.3, Eps: 1e-3}
	for _, rule := range []Rule{SGD, Momentum, AdamW} {
		for _, n := range []int{0, 1, stepLen - 1, stepLen, 3*stepLen + 5, (maxSteps+1)*stepLen + 1} {
			var before, want [4][]F
			for i := range 2 + rule.States() {
				before[i] = awkward[F](random, n)
				want[i] = slices.Clone(before[i])
			}
			updateFrom(0, rule, &k, want[0], want[1], want[2], want[3])
			for i, name := range []string{"p", "g", "m", "v"}[:2+rule.States()] {
				fills(t, name, n, func(dst []F) {
					x := [4][]F{slices.Clone(before[0]), slices.Clone(before[1]), slices.Clone(before[2]), slices.Clone(before[3])}
					x[i] = append(dst[:0], before[i]...)
					Update(rule, k, x[0], x[1], x[2], x[3])
				}, func(j int) F { return want[i][j] })
			}
		}
	}
}

func TestUpdatesHaveTheBitsOfTheGoLoop(t *testing.T) {
	t.Run("float32", testUpdate[float32])
	t.Run("float64", testUpdate[float64])
}
