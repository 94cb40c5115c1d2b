package runtime

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// The upper triangle of a row-major matrix is the lower one of the column-major matrix that
// the driver sees.

func (sp space) CopySymmetric(dst, src device.View) error {
	return sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.CopySymmetric(dst, src, s) }, dst, src)
}

func (sp space) Invert(m device.View) (failedOrder int, err error) {
	identity, err := sp.newLike(m)
	if err != nil {
		return 0, err
	}
	defer device.Free(sp, identity.Memory, &err)
	diagonal := device.View{Memory: identity.Memory, Type: m.Type, Rows: m.Rows, Cols: 1, RowStep: m.Rows + 1, ColStep: 1}
	if err := cmp.Or(sp.Zero(identity.Memory), sp.Apply(device.Formula{Op: device.Fill, Alpha: 1}, diagonal, device.View{}, device.View{})); err != nil {
		return 0, err
	}
	failedOrder, err = sp.decompose(driver.Decomposition{}, m, identity)
	if failedOrder > 0 || err != nil {
		return failedOrder, err
	}
	return 0, sp.CopySymmetric(m, m)
}

func (sp space) Eigen(m, values device.View) (err error) {
	vectors, err := sp.newLike(m)
	if err != nil {
		return err
	}
	defer device.Free(sp, vectors.Memory, &err)
	if err := sp.CopySymmetric(vectors, m); err != nil {
		return err
	}
	if err := sp.requireFinite(vectors, "an element is a NaN or an infinity; all must be finite"); err != nil {
		return err
	}
	unconverged, err := sp.decompose(driver.Decomposition{Eigen: true}, vectors, values)
	if err != nil {
		return err
	}
	if unconverged > 0 {
		return fmt.Errorf("the GPU's eigensolver has not converged (info %d)", unconverged)
	}
	if err := sp.requireFinite(values, "an eigenvalue overflows the element type; scale the matrix down"); err != nil {
		return err
	}
	return sp.Copy(m, vectors.Transposed())
}

// newLike returns a temporary of m's shape, without padding.
func (sp space) newLike(m device.View) (device.View, error) {
	memory, err := sp.Alloc(m.PackedLen())
	if err != nil {
		return device.View{}, err
	}
	return device.Packed(memory, m.Type, m.Rows, m.Cols), nil
}

func (sp space) requireFinite(v device.View, complaint string) error {
	squares, err := device.SumSquares(context.Background(), sp, v.Type, []device.View{v}, v.PackedLen())
	if sum := squares[0] + squares[1] + squares[2]; err == nil && (math.IsNaN(sum) || math.IsInf(sum, 0)) {
		return invalid("%s", complaint)
	}
	return err
}

// decompose completes d with its matrices and a workspace, waits for it, and returns its info.
func (sp space) decompose(d driver.Decomposition, a, b device.View) (_ int, err error) {
	s := sp.stream
	solver, err := handleOf(s, (*gpu.Context).Solver)
	if err != nil {
		return 0, err
	}
	d.Type, d.N, d.A, d.LDA, d.B = a.Type, a.Rows, driver.Ptr(a.Addr), a.RowStep, driver.Ptr(b.Addr)
	err = s.device.use(func() error {
		d.WorkLen, err = solver.Workspace(d)
		return err
	})
	if err != nil {
		return 0, err
	}
	info, workBytes := []int32{0}, d.WorkLen*d.Type.Size()
	room, err := sp.Alloc(workBytes + elem.Int32.Size())
	if err != nil {
		return 0, err
	}
	defer device.Free(sp, room, &err)
	d.Work, d.Info = driver.Ptr(room.Addr), driver.Ptr(room.Addr+uintptr(workBytes))

	h := sp.hold(a, b, bytesOf(room))
	if h.err != nil {
		return 0, h.release(h.err)
	}
	err = h.release(s.whenIdle(context.Background(), func() error {
		if err := s.pendingFailure(); err != nil {
			return err
		}
		// The library may allocate, and waits for its own kernels.
		if err := gpu.ChangeMemory(func() error { return h.gpu.Finish(s.handle, solver.Decompose(d, s.handle)) }); err != nil {
			return err
		}
		return h.gpu.DownloadAndWait(elem.Bytes(info), d.Info, s.handle)
	}))
	return int(info[0]), err
}
