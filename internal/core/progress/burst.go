package progress

import (
	"time"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

// A burst is requests that start within burstWindow of one that was sent at once. Over
// TCP their frames are held back, since each write costs microseconds. The next request
// after the window sends them, as does any wait, and failing those the background.
type burst struct{ until time.Duration }

const burstWindow = 30 * time.Microsecond

// holds reports whether o may be left for later.
func (b *burst) holds(o *op) bool {
	now := trace.Now()
	if now < b.until {
		return o.isSmall()
	}
	b.until = now + burstWindow
	return false
}
