package call

import (
	"slices"

	"github.com/google/uuid"
	"go.uber.org/zap"
)

// Info is what never changes about a communicator.
type Info struct {
	ID           uint64 // the same on all its ranks
	Name         string
	Rank         int
	Members      []Member
	Reproducible bool
	GPUBackend   string
	Logger       *zap.Logger
}

// Member is one rank of a communicator.
type Member struct {
	World   int       // its rank as Init numbered it
	Node    int       // equal for the ranks of one node
	Process uuid.UUID // equal for goroutine ranks of one process
}

// OneNode reports whether all members are on one node.
func (i *Info) OneNode() bool {
	return !slices.ContainsFunc(i.Members, func(m Member) bool { return m.Node != i.Members[0].Node })
}
