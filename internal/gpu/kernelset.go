package gpu

import (
	"errors"
	"iter"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// kernelID identifies a kernel of a module.
type kernelID interface {
	comparable
	Name() string
}

// kernelSet is a loaded module and its kernels.
type kernelSet[K kernelID] struct {
	module    driver.Module
	functions map[K]driver.Function
}

func (m *kernelSet[K]) load(ctx driver.Context, ptx string, kernels iter.Seq[K]) (err error) {
	if m.module, err = ctx.LoadModule(ptx); err != nil {
		return err
	}
	m.functions = make(map[K]driver.Function)
	for k := range kernels {
		if m.functions[k], err = ctx.Function(m.module, k.Name()); err != nil {
			return errors.Join(err, ctx.CloseModule(m.module))
		}
	}
	return nil
}
