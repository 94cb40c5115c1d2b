package progress

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/sys"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func cut(g *Group) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.e.links.Open()[0].Retire(errors.New("cut"))
}

func TestBrokenLinkIsBlamedOnBothEnds(t *testing.T) {
	a, b := linked(t, true)
	cut(a)
	err := run(testkit.Context(t), b, bytesCall(call.Recv, 0, nil))
	assert.ErrorContains(t, err, "the link between ranks 1 and 0 broke")
	assert.ErrorContains(t, err, "on rank 0, cut")
}

func TestCloseSaysWhatABrokenLinkHasLost(t *testing.T) {
	if !sys.Available {
		t.Skip("a pump reads even while its rank does not")
	}
	a, b := linked(t, true)
	b.e.mu.Lock() // keeps it from reading
	for range 3 {
		assert.NoError(t, run(testkit.Context(t), a, bytesCall(call.Send, 1, make([]byte, transport.MaxPayload))))
	}
	cut(a)
	b.e.mu.Unlock()
	assert.ErrorContains(t, a.Close(), "have not been delivered to rank 1, and a link broke: cut")
}
