package optim

import (
	"errors"
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// Method is a formula for the update. It comes from [SGD] or [AdamW].
type Method struct {
	rule         vector.Rule
	beta1, beta2 float64 // beta1 is also SGD's momentum
	eps          float64
	valid        bool
}

// SGD is torch.optim.SGD without dampening or Nesterov's variant. Weight decay is added to
// the gradient. The momentum is not negative, and with 0 there is no state.
func SGD(momentum float64) Method {
	if momentum == 0 {
		return Method{rule: vector.SGD, valid: true}
	}
	return Method{rule: vector.Momentum, beta1: momentum, valid: true}
}

// AdamW is torch.optim.AdamW, whose defaults are 0.9, 0.999 and 1e-8. The betas are at least
// 0 and below 1, and eps is positive.
func AdamW(beta1, beta2, eps float64) Method {
	return Method{rule: vector.AdamW, beta1: beta1, beta2: beta2, eps: eps, valid: true}
}

func (m Method) String() string {
	if m.rule == vector.AdamW {
		return fmt.Sprintf("AdamW(%v, %v, %v)", m.beta1, m.beta2, m.eps)
	}
	return fmt.Sprintf("SGD(%v)", m.beta1)
}

func checkMethod[F float](m Method) error {
	inRange := func(beta float64) bool { return beta >= 0 && beta < 1 }
	switch {
	case !m.valid:
		return errors.New("the Config has no Method; pass SGD or AdamW")
	case m.rule != vector.AdamW:
		return checkScalar[F]("the momentum", m.beta1)
	case !inRange(m.beta1) || !inRange(m.beta2):
		return fmt.Errorf("%v; the betas must be at least 0, and below 1", m)
	case F(m.eps) == 0: // a gradient of 0 would give 0/0
		return fmt.Errorf("%v; eps must be positive as a %T", m, F(0))
	}
	return checkScalar[F]("eps", m.eps)
}

func checkScalar[F float](name string, x float64) error {
	if x < 0 || !finite(float64(F(x))) {
		return fmt.Errorf("%s is %v; it must be a finite %T, and not negative", name, x, F(0))
	}
	return nil
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// stateNames returns PyTorch's names for the tensors that a parameter has.
func (m Method) stateNames() []string {
	return [...][]string{vector.SGD: nil, vector.Momentum: {"momentum_buffer"}, vector.AdamW: {"exp_avg", "exp_avg_sq"}}[m.rule]
}

// coefficients returns those of a step, counted from 1, whose gradients are multiplied by scale.
func (m Method) coefficients(step int64, rate, scale float64) vector.Coefficients[float64] {
	if m.rule != vector.AdamW {
		return vector.Coefficients[float64]{Scale: scale, Rate: rate, Beta: m.beta1}
	}
	bias := func(beta float64) float64 { return 1 - math.Pow(beta, float64(step)) }
	return vector.Coefficients[float64]{
		Scale: scale, Rate: rate / bias(m.beta1), Beta: m.beta2,
		Gain1: 1 - m.beta1, Gain2: 1 - m.beta2, Unbias: 1 / math.Sqrt(bias(m.beta2)), Eps: m.eps,
	}
}

// decay returns the coefficient that applies a weight decay.
func (m Method) decay(rate, weightDecay float64) float64 {
	if m.rule == vector.AdamW {
		return 1 - float64(rate*weightDecay) // the conversion keeps arm64 from fusing them
	}
	return weightDecay
}
