package schedule

import (
	"fmt"
)

func formatStep(p *Plan, s Step) string {
	ref := func(r Ref) string {
		text := fmt.Sprintf("%s+%d", [...]string{"src", "dst", "scratch", "wire"}[r.Space], r.Offset)
		if r.Space == Wire {
			text = fmt.Sprintf("from(%d)", s.Peer)
		}
		if r.Partial {
			text += "'"
		}
		return text
	}
	var text string
	switch s.Action {
	case Send:
		text = fmt.Sprintf("send %s to %v", ref(s.A), p.Peers[s.Peer:][:s.Fanout])
	case Copy:
		text = fmt.Sprintf("set %s = %s", ref(s.Out), ref(s.A))
	case Combine:
		text = fmt.Sprintf("set %s = %s op %s", ref(s.Out), ref(s.A), ref(s.B))
	}
	return fmt.Sprintf("%s, %d of %d", text, s.Count, s.Left)
}
