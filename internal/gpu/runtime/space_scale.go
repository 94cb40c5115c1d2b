package runtime

import (
	"slices"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

func (sp space) ScaleAll(dst []device.View, alpha float64, src []device.View) error {
	views, n := slices.Concat(dst, src), len(dst) // a copy, since the launch may wait in the queue
	return sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.Pack.ScaleAll(views[:n], alpha, views[n:], s) }, views...)
}
