package checkpoint

import (
	"iter"
	"slices"
)

// A task is an interval of a tensor that one rank, its agent, moves between the file and the holders.
type task struct {
	*tensor
	interval
	holdings []holding // known to the agent only
	readSum  checksum  // in a Load, of what the agent has read so far
}

// A holding is a region that is not empty, and the ranks that each hold a copy of it.
type holding struct {
	region
	ranks    []int
	sum      checksum // of what the agent has got from the first of them
	unneeded bool     // no rank is to get any of it
}

// A schedule has the tasks of each rank, in order. All ranks work out the same.
type schedule [][]*task

// taskBytes is what a task costs besides its elements, as so many bytes.
const taskBytes = 4 << 10

// newSchedule cuts each tensor into as many tasks as pieces says, and gives each to the holder that
// has least to do so far. So a rank has one task in a tensor at most, and pipeline stages work apart.
func newSchedule(tensors []*tensor, ranks int, pieces func(*tensor) int) schedule {
	s, load := make(schedule, ranks), make([]int, ranks)
	byLoad := func(a, b int) int { return load[a] - load[b] }
	for _, t := range tensors {
		agents := []int{slices.MinFunc(t.holders.ranks, byLoad)}
		if n := min(pieces(t), len(t.holders.ranks)); n > 1 {
			agents = slices.SortedStableFunc(slices.Values(t.holders.ranks), byLoad)[:n]
			slices.Sort(agents)
		}
		even, extra := t.elements()/len(agents), t.elements()%len(agents)
		for i, agent := range agents {
			in := interval{i*even + min(i, extra), (i+1)*even + min(i+1, extra)}
			s[agent] = append(s[agent], &task{tensor: t, interval: in})
			load[agent] += taskBytes + in.len()*t.Type.Size()
		}
	}
	return s
}

func onePiece(*tensor) int { return 1 }

// minTaskChunks is the least that an agent takes of a tensor that it shares with others.
const minTaskChunks = 16

// sharedPieces lets the holders of a large tensor share the work.
func (c *collective) sharedPieces(t *tensor) int { return t.bytes() / (minTaskChunks * c.chunkBytes) }

// findHoldings tells the agent of each task who holds what of its tensor.
func (s schedule) findHoldings(c *collective) error {
	out := make([][]region, len(s))
	for agent, tasks := range s {
		mine := slices.DeleteFunc(slices.Clone(tasks), func(t *task) bool { return t.mine == nil })
		out[agent] = make([]region, len(mine))
		for i, t := range mine {
			out[agent][i] = t.mine.region
		}
	}
	in, err := exchange(c, out)
	if err != nil {
		return err
	}
	position := map[region]int{}
	for _, t := range s[c.comm.Rank()] {
		for _, rank := range t.holders.ranks {
			r := pop(&in[rank])
			if r.empty() {
				continue
			}
			i, known := position[r]
			if !known {
				i, position[r] = len(t.holdings), len(t.holdings)
				t.holdings = append(t.holdings, holding{region: r})
			}
			t.holdings[i].ranks = append(t.holdings[i].ranks, rank)
		}
		clear(position)
	}
	return nil
}

// A chunk is the part of a task that moves in one round.
type chunk struct {
	task  *task
	agent int
	interval
}

func (c chunk) window(data []byte) window { return window{data, c.lo, c.task.Type.Size()} }

// A round is what a rank takes part in at one time.
type round struct {
	own    chunk   // as an agent; its task is nil if the rank has none left
	others []chunk // as a holder
}

// rounds returns the rounds of a rank. In each, every agent moves its next chunk. An agent starts
// its own messages before it waits for any as a holder, so no ranks can block each other.
func (s schedule) rounds(rank, chunkBytes int) iter.Seq[round] {
	return func(yield func(round) bool) {
		var cursors []*cursor
		for i := range s {
			agent := (rank + i) % len(s) // so that the holders do not all turn to the same one first
			if agent == rank || slices.ContainsFunc(s[agent], func(t *task) bool { return t.held() }) {
				cursors = append(cursors, &cursor{agent: agent, tasks: s[agent]})
			}
		}
		var r round
		for {
			cursors = slices.DeleteFunc(cursors, (*cursor).finished)
			if len(cursors) == 0 {
				return
			}
			r = round{others: r.others[:0]}
			for _, c := range cursors {
				next := c.next(chunkBytes)
				switch {
				case next.agent == rank:
					r.own = next
				case next.task.held() && next.task.mine.region.within(next.interval).len() > 0:
					r.others = append(r.others, next)
				}
			}
			if !yield(r) {
				return
			}
		}
	}
}

// A cursor walks through the tasks of one agent.
type cursor struct {
	agent int
	tasks []*task
	done  int // elements of the first
}

// finished moves on to a task that has elements left, and reports whether there is none.
func (c *cursor) finished() bool {
	for len(c.tasks) > 0 && c.done == c.tasks[0].len() {
		c.tasks, c.done = c.tasks[1:], 0
	}
	return len(c.tasks) == 0
}

func (c *cursor) next(chunkBytes int) chunk {
	t := c.tasks[0]
	lo := t.lo + c.done
	hi := min(lo+chunkBytes/t.Type.Size(), t.hi)
	c.done += hi - lo
	return chunk{t, c.agent, interval{lo, hi}}
}
