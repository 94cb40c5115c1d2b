package launch

import (
	"context"
	"fmt"
)

// A decision says whether a rank that has failed is started again.
type decision struct {
	exit
	grant
}

// restartOrRecord asks the budget about a failure, which may take a while with several nodes.
func (s *supervisor) restartOrRecord(e exit) {
	// With its output gone, a rank would only fail again.
	if e.status == 0 || s.job.Restarts == 0 || s.restarting.Err() != nil || s.output.err() != nil {
		s.record(e, "")
		return
	}
	s.undecided++
	go func() { s.decisions <- decision{e, s.budget.take(s.restarting)} }()
}

func (s *supervisor) carryOut(d decision) {
	s.undecided--
	switch {
	case s.restarting.Err() != nil:
		s.record(d.exit, "")
		return
	case d.Number == 0:
		s.record(d.exit, " with no restart left")
		return
	}
	if err := s.startRank(d.member); err != nil {
		s.record(d.exit, fmt.Sprintf(" and could not be restarted (%v)", err))
		return
	}
	remark := ""
	if d.alone {
		remark = ", by this node's count, since the launcher of node 0 does not answer"
	}
	s.say("rank %d %v; restart %d of %d%s", s.ranks[d.member].number, d.exit, d.Number, d.Limit, remark)
}

// awaitNodes lets the budget finish its business with the other nodes, unless the user ends the job.
func (s *supervisor) awaitNodes() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		defer stop()
		s.budget.awaitPeers(ctx)
	}()
	for {
		select {
		case <-ctx.Done():
			return
		case sig := <-s.signals:
			if endsJob(sig) {
				return
			}
		}
	}
}
