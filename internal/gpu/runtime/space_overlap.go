package runtime

import (
	"cmp"
	"sync"

	"github.com/lbcomm/lbcomm/internal/device"
)

// sideStream is where a Stream communicates while it computes. It has high priority, since
// otherwise its short kernels would wait until a long one had started its last blocks.
type sideStream struct {
	mu     sync.Mutex // held while an Overlap queues its work
	stream *Stream    // nil until the first
}

func (sp space) Overlap(compute, communicate func(device.Space) error) (err error) {
	s, side := sp.stream, &sp.stream.side
	side.mu.Lock()
	defer side.mu.Unlock()
	if _, err := s.usable(); err != nil {
		return err
	}
	if side.stream == nil {
		if side.stream, err = s.device.newStream(true); err != nil {
			return err
		}
	}
	err = side.stream.Wait(s)
	if err == nil {
		err = cmp.Or(communicate(space{side.stream}), compute(sp))
	}
	err = cmp.Or(err, s.Wait(side.stream))
	side.stream.forgetFailure() // which s has taken on
	return err
}

// forgetFailure makes s drop its failure once it has passed the work that is queued.
func (s *Stream) forgetFailure() {
	if s.lock() != nil {
		return
	}
	defer s.mu.Unlock()
	s.push(&step{work: func() error {
		_, _ = s.clearFailure()
		return nil
	}})
	s.kick()
}

func (side *sideStream) close() error {
	side.mu.Lock()
	defer side.mu.Unlock()
	return side.stream.Close()
}
