package grid

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
)

const meshOp = "mesh"

// Dim is one dimension of a [Mesh].
type Dim struct {
	Name string
	Size int // 0 takes the ranks that the other dimensions leave
}

// Mesh is one rank's view of an arrangement of ranks in any number of named dimensions, such
// as those of data, pipeline and tensor parallelism. It is safe for concurrent use.
type Mesh struct {
	dims []meshDim
	// joint serves the sets of several dimensions, by the sum of their bits. Those of size 1
	// have no bit, so there are never more of these communicators than ranks. A sum that
	// no such set has is nil.
	joint []*comm.Comm
}

type meshDim struct {
	Dim
	stride int // from a rank to the next along this dimension
	bit    int
	comm   *comm.Comm
}

// NewMesh arranges all ranks of c along dims, whose names differ and whose sizes multiply to
// the number of ranks. One size may be 0, and takes the rest. The last dimension varies
// fastest, so its ranks are neighbours in c, and tend to share a node.
func NewMesh(ctx context.Context, c *engine.Comm, dims ...Dim) (*Mesh, error) {
	parent := (*comm.Comm)(c)
	args := []string{fmt.Sprintf("%d dimensions", len(dims))}
	for _, d := range dims {
		args = append(args, fmt.Sprintf("dimension %q of size %d", d.Name, d.Size))
	}
	m, invalid := arrange(dims, c.Size())
	if err := parent.AgreeOnSplit(ctx, meshOp, invalid, args...); err != nil {
		return nil, err
	}
	if err := parent.Conclude(ctx, meshOp, m.connect(ctx, parent)); err != nil {
		_ = m.Close() // the first failure says more
		return nil, err
	}
	return m, nil
}

// arrange returns a mesh of so many ranks that lacks only its communicators.
func arrange(dims []Dim, ranks int) (*Mesh, error) {
	rest, err := remainingSize(dims, ranks)
	if err != nil {
		return nil, err
	}
	m := &Mesh{dims: make([]meshDim, len(dims))}
	stride, bit := 1, 1
	for i, d := range slices.Backward(dims) {
		if d.Size == 0 {
			d.Size = rest
		}
		m.dims[i] = meshDim{Dim: d, stride: stride}
		stride *= d.Size
		if d.Size > 1 {
			m.dims[i].bit = bit
			bit *= 2
		}
	}
	m.joint = make([]*comm.Comm, bit)
	return m, nil
}

// remainingSize checks dims, and returns the size that a 0 among them stands for.
func remainingSize(dims []Dim, ranks int) (int, error) {
	if len(dims) == 0 {
		return 0, errors.New("there are no dimensions; a mesh needs at least one")
	}
	named := make(map[string]bool)
	rest, open, divides := ranks, false, true
	for _, d := range dims {
		switch {
		case named[d.Name]:
			return 0, fmt.Errorf("two dimensions are named %q", d.Name)
		case d.Size < 0:
			return 0, fmt.Errorf("dimension %q has size %d; it must be positive, or 0 to take the rest", d.Name, d.Size)
		case d.Size == 0 && open:
			return 0, fmt.Errorf("dimension %q is the second of size 0; only one can take the rest", d.Name)
		case d.Size == 0:
			open = true
		default:
			divides = divides && rest%d.Size == 0
			rest /= d.Size
		}
		named[d.Name] = true
	}
	switch {
	case open && !divides:
		return 0, fmt.Errorf("the dimensions are %v; the product of the sizes other than 0 must divide the %d ranks", dims, ranks)
	case !open && (!divides || rest != 1):
		return 0, fmt.Errorf("the dimensions are %v; the product of their sizes must be the number of ranks, %d", dims, ranks)
	}
	return rest, nil
}

// connect makes all of the mesh's communicators, since Comm is local and cannot.
func (m *Mesh) connect(ctx context.Context, c *comm.Comm) (err error) {
	split := func(name string, along ...meshDim) (*comm.Comm, error) {
		first := c.Rank()
		for _, d := range along {
			first -= c.Rank() / d.stride % d.Size * d.stride
		}
		return c.Split(ctx, first, c.Rank(), func(s *comm.Settings) { s.SetName(c.Name() + "/mesh/" + name) })
	}
	for i, d := range m.dims {
		if m.dims[i].comm, err = split(d.Name, d); err != nil {
			return err
		}
	}
	hasSizeOne := slices.ContainsFunc(m.dims, func(d meshDim) bool { return d.Size == 1 })
	for bits := range m.joint {
		var along []meshDim
		var names []string
		for _, d := range m.dims {
			if d.bit&bits != 0 {
				along, names = append(along, d), append(names, d.Name)
			}
		}
		if len(along) == 1 && !hasSizeOne {
			continue // no other dimension could be named beside it without adding a bit
		}
		if m.joint[bits], err = split("("+strings.Join(names, ",")+")", along...); err != nil {
			return err
		}
	}
	return nil
}

// Comm joins the ranks that differ from this one only along the named dimensions, in the
// order that they have in the mesh's parent, whatever the order of the names. So with one
// name, its Rank is this rank's coordinate, and with none it holds this rank alone. It is nil
// if a name is unknown.
//
// The communicator belongs to the mesh. Each dimension has its own, but two sets of
// several dimensions share one if they differ only in dimensions of size 1.
func (m *Mesh) Comm(names ...string) *engine.Comm {
	if m == nil || m.joint == nil {
		return nil
	}
	bits, several := 0, len(names) == 0
	var last meshDim
	for _, name := range names {
		i := slices.IndexFunc(m.dims, func(d meshDim) bool { return d.Name == name })
		if i < 0 {
			return nil
		}
		last = m.dims[i]
		bits |= last.bit
		several = several || name != names[0]
	}
	if several {
		return (*engine.Comm)(m.joint[bits])
	}
	return (*engine.Comm)(last.comm)
}

// Close closes the mesh's communicators. It is local, and may be repeated or called on nil.
// Grids and communicators that were made from them stay valid.
func (m *Mesh) Close() (err error) {
	if m == nil {
		return nil
	}
	for _, d := range m.dims {
		err = errors.Join(err, d.comm.Close())
	}
	for _, c := range m.joint {
		err = errors.Join(err, c.Close())
	}
	return err
}
