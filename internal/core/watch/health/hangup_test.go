package health

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestRankThatHangsUpBeforeItsGreetingHasDeparted(t *testing.T) {
	var dials atomic.Int32
	m := New(0, 2, func(context.Context, int) (net.Conn, error) {
		if dials.Add(1) > 1 {
			return nil, net.ErrClosed
		}
		mine, theirs := net.Pipe()
		return mine, theirs.Close()
	}, nil)
	ctx := testkit.Context(t)
	defer m.Close()
	assert.Equal(t, diagnosis.Departed, m.Ask(ctx, 1, Question{}).Presence)
}
