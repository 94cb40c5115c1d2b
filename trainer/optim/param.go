package optim

import (
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/internal/dense"
)

type float interface{ float32 | float64 }

// Param is a parameter of a model.
type Param[F float32 | float64] struct {
	// Name is the same on all ranks that hold any of the parameter, and differs from those
	// of all others, on other pipeline stages too.
	Name string
	// Value is a *matrix.Dense that holds the whole parameter, or a *matrix.Dist. Grad is its
	// gradient, dealt alike. Both may be views.
	Value, Grad matrix.Matrix[F]
	// WeightDecay is PyTorch's weight_decay.
	WeightDecay float64
}

// A parameter is a Param, and what this rank keeps for it.
type parameter[F float] struct {
	Param[F]
	rows, cols int // of the local part
	copies     copies

	offset int                // in its bucket
	own    span               // the elements that this rank updates
	state  []*matrix.Dense[F] // for those, in the order of Method.stateNames

	// Each step looks these up, since the program may have freed or replaced a matrix.
	value, grad device.View
	stateMemory [2]device.Memory

	squares squares // this rank's share, in the last sum
}

// register checks a rank's parameters, and returns them and their stream.
func register[F float](params []Param[F]) (registered []*parameter[F], stream matrix.Stream, err error) {
	names := map[string]bool{}
	var locals []*matrix.Dense[F]
	for i, given := range params {
		switch {
		case given.Name == "":
			return nil, nil, fmt.Errorf("params[%d] has no Name", i)
		case names[given.Name]:
			return nil, nil, fmt.Errorf("two parameters are named %q", given.Name)
		}
		if err := given.check(); err != nil {
			return nil, nil, given.explain(err)
		}
		p := &parameter[F]{Param: given}
		p.rows, p.cols = p.Value.Local().Dims()
		stream = params[0].Value.Local().Stream()
		if err := p.locate(stream); err != nil {
			return nil, nil, err
		}
		names[p.Name], registered, locals = true, append(registered, p), append(locals, p.Value.Local(), p.Grad.Local())
	}
	if i, j, found := matrix.FindOverlap(locals); found {
		role := [2]string{"Value", "Grad"}
		return nil, nil, fmt.Errorf("the %s of %q and the %s of %q share memory; list tied weights once",
			role[i%2], params[i/2].Name, role[j%2], params[j/2].Name)
	}
	return registered, stream, nil
}

func (p Param[F]) check() error {
	if p.Value == nil || p.Value.Local() == nil || p.Grad == nil || p.Grad.Local() == nil {
		return errors.New("its Value or Grad is nil; leave a frozen parameter out of the list")
	}
	value, err := describe(p.Value)
	if err != nil {
		return err
	}
	grad, err := describe(p.Grad)
	if err != nil {
		return err
	}
	if value != grad {
		return fmt.Errorf("its Value is %v, and its Grad %v; they must be dealt alike", value, grad)
	}
	return checkScalar[F]("its WeightDecay", p.WeightDecay)
}

func (p Param[F]) explain(err error) error { return fmt.Errorf("parameter %q: %w", p.Name, err) }

// locate looks up where the parameter's matrices lie.
func (p *parameter[F]) locate(stream matrix.Stream) (err error) {
	if p.value, err = viewOf(p.Value.Local(), stream, p.rows, p.cols); err != nil {
		return p.explain(fmt.Errorf("its Value %w", err))
	}
	if p.grad, err = viewOf(p.Grad.Local(), stream, p.rows, p.cols); err != nil {
		return p.explain(fmt.Errorf("its Grad %w", err))
	}
	for i, m := range p.state {
		rows, cols := m.Dims()
		v, err := viewOf(m, stream, rows, cols)
		if err != nil {
			return p.explain(fmt.Errorf("its state %w", err))
		}
		p.stateMemory[i] = v.Memory
	}
	return nil
}

// viewOf returns the elements of m, which must have the given stream and shape.
func viewOf[F float](m *matrix.Dense[F], stream matrix.Stream, rows, cols int) (device.View, error) {
	if m.Stream() != stream {
		return device.View{}, errors.New("is in another place than the first parameter; all must be on the host, or on one stream")
	}
	return dense.View(m, rows, cols)
}

func (p *parameter[F]) whole() span { return span{0, p.rows * p.cols} }
