package launch

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// answerTime is how long a rank has to say what it is doing. One with many
// computing goroutines can take a second or two.
const answerTime = 3 * time.Second

// statusChannel is a jobenv.StatusChannel, where the system has those.
type statusChannel interface {
	Ask(deadline time.Time) (string, error)
	Tell(jobenv.Exit) error
	Close() error
}

// announceExit tells of the first rank that has ended for good, on this node or another.
// That spares the ranks a wait in Init or Heal for one that will never come.
func (s *supervisor) announceExit(gone jobenv.Exit) {
	if s.firstExit != nil {
		return
	}
	s.firstExit = &gone
	if !s.signalled { // a node that is told to stop, as in an eviction, may come back
		s.budget.announce(gone)
	}
	for _, r := range s.ranks {
		r.tell(gone)
	}
}

func (r rank) tell(gone jobenv.Exit) {
	if r.channel != nil {
		_ = r.channel.Tell(gone) // r may have gone too
	}
}

func (r *rank) setChannel(c statusChannel) {
	if r.channel != nil {
		_ = r.channel.Close() // its process has ended
	}
	r.channel = c
}

// reportStatus prints what every rank is doing, unless that is already under way.
func (s *supervisor) reportStatus() {
	select {
	case s.asking <- struct{}{}:
	default:
		return
	}
	ranks := slices.Clone(s.ranks)
	s.output.say(func() []byte {
		defer func() { <-s.asking }()
		deadline := time.Now().Add(answerTime)
		reports := make([][]byte, len(ranks))
		var asked sync.WaitGroup
		for i, r := range ranks {
			asked.Go(func() {
				for line := range strings.SplitSeq(r.status(deadline), "\n") {
					reports[i] = append(reports[i], notice("rank %d: %s", r.number, line)...)
				}
			})
		}
		asked.Wait()
		return slices.Concat(reports...)
	})
}

func (r rank) status(deadline time.Time) string {
	if r.exit != nil {
		return r.exit.String()
	}
	if r.channel == nil {
		return "could not be started"
	}
	text, err := r.channel.Ask(deadline)
	if err != nil {
		return "not responding (stopped, or not between Init and Close)"
	}
	return text
}
