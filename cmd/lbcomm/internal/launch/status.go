package launch

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// answerTime is how long a rank has to say what it is doing.
const answerTime = time.Second

// asker returns what a rank says it is doing.
type asker func(deadline time.Time) (string, error)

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
	text, err := r.ask(deadline)
	if err != nil {
		return "not responding (stopped, or not between Init and Close)"
	}
	return text
}
