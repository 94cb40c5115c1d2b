package progress

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/sys"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// linkedOverTCP returns the two sides of a world whose link is up.
func linkedOverTCP(t *testing.T) (a, b *Group) {
	jobs, ctx := pairOfJobs(t), testkit.Context(t)
	a, b = openWorld(jobs[0], true), openWorld(jobs[1], true)
	t.Cleanup(func() { assert.NoError(t, errors.Join(a.Close(), b.Close())) })
	require.NoError(t, run(ctx, a, bytesCall(call.Send, 1, nil)))
	require.NoError(t, run(ctx, b, bytesCall(call.Recv, 0, nil)))
	return a, b
}

func cut(g *Group) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.e.links.Open()[0].Retire(errors.New("cut"))
}

func TestBrokenLinkIsBlamedOnBothEnds(t *testing.T) {
	a, b := linkedOverTCP(t)
	cut(a)
	err := run(testkit.Context(t), b, bytesCall(call.Recv, 0, nil))
	assert.ErrorContains(t, err, "the link between ranks 1 and 0 broke")
	assert.ErrorContains(t, err, "on rank 0, cut")
}

func TestCloseSaysWhatABrokenLinkHasLost(t *testing.T) {
	if !sys.Available {
		t.Skip("a pump reads even while its rank does not")
	}
	a, b := linkedOverTCP(t)
	b.e.mu.Lock() // keeps it from reading
	for range 3 {
		assert.NoError(t, run(testkit.Context(t), a, bytesCall(call.Send, 1, make([]byte, transport.MaxPayload))))
	}
	cut(a)
	b.e.mu.Unlock()
	assert.ErrorContains(t, a.Close(), "have not been delivered to rank 1, and a link broke: cut")
}
