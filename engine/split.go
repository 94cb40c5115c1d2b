package engine

import (
	"context"
	"time"

	"github.com/lbcomm/lbcomm/internal/comm"
)

// NoColor is the colour of a rank that joins none of a Split's communicators.
const NoColor = comm.NoColor

// CommOption sets a property of a new communicator. It inherits the others from
// its parent.
type CommOption struct{ apply comm.Option }

// WithName gives the name that errors and warnings use.
func WithName(name string) CommOption {
	return CommOption{func(s *comm.Settings) { s.SetName(name) }}
}

// WithTimeout limits each call as Config.Timeout does. Zero keeps the parent's
// limit, and a negative value means none.
func WithTimeout(limit time.Duration) CommOption {
	return CommOption{func(s *comm.Settings) { s.SetTimeout(limit) }}
}

// WithTransport chooses auto, shm or tcp, as Config.Transport does. All ranks of
// the new communicator must choose the same. With shm or tcp it uses the built-in
// engine, whatever Config.Backend says.
func WithTransport(transport string) CommOption {
	return CommOption{func(s *comm.Settings) { s.SetTransport(transport) }}
}

// applyAll combines options into one.
func applyAll(opts []CommOption) comm.Option {
	return func(s *comm.Settings) {
		for _, option := range opts {
			if option.apply != nil {
				option.apply(s)
			}
		}
	}
}

// Split is a collective that gives the ranks of each colour a communicator of
// their own, ordered by key and then by rank. Colours are not negative, except
// NoColor, which gives nil, nil. A split opens no connection.
func (c *Comm) Split(ctx context.Context, color, key int, opts ...CommOption) (*Comm, error) {
	child, err := c.core().Split(ctx, color, key, applyAll(opts))
	return (*Comm)(child), err
}

// Dup is a collective that returns a communicator of the same ranks, whose calls
// are independent of c's.
func (c *Comm) Dup(ctx context.Context, opts ...CommOption) (*Comm, error) {
	child, err := c.core().Dup(ctx, applyAll(opts))
	return (*Comm)(child), err
}

// Shrink returns a communicator of c's living ranks, in order. All of them call
// it, and all get the same ranks, even if another dies meanwhile; the result may
// then have failed already, and can be shrunk in turn. It works on a failed
// communicator, and leaves c as it is. A rank that has closed c counts as gone,
// and a frozen one is waited for. After a timeout or cancellation, another call
// takes up the same agreement, with the transport that the first one chose.
func (c *Comm) Shrink(ctx context.Context, opts ...CommOption) (*Comm, error) {
	child, err := c.core().Shrink(ctx, applyAll(opts))
	return (*Comm)(child), err
}
