package gpu

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/engine/internal/cudriver"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// builtin is the back end that needs only the driver.
//
// For each call the ranks fall into islands: a leader, and the ranks on its GPU
// whose buffers it can reach. The leader moves the blocks within its island by
// kernel, and the others put nothing on the GPU, on which processes take turns.
// Blocks between islands are staged through the host.
type builtin struct {
	info *call.Info

	// Only collectives use the rest, one at a time.
	export   bool // whether another process may want to map this rank's buffers
	notices  []notice
	leaders  []int
	outcomes []outcome
}

// outcome is what a leader tells the ranks after its work.
type outcome uint8

const (
	moved outcome = iota
	cannotMap
	running
)

// Ranks that wait long for a host call go to sleep, and waking them costs a tenth
// of a large call. So a leader reports at this interval while its kernel runs,
// up to so many times.
const (
	reportInterval = 300 * time.Microsecond
	maxReports     = 32
)

func newBuiltin(info *call.Info) *builtin {
	n := len(info.Members)
	b := &builtin{info: info, notices: make([]notice, n), leaders: make([]int, n), outcomes: make([]outcome, n)}
	for rank := range n {
		b.export = b.export || rank != info.Rank && b.sameNode(rank)
	}
	return b
}

func (b *builtin) sameNode(rank int) bool {
	return b.info.Members[rank].Node == b.info.Members[b.info.Rank].Node
}

func (*builtin) Close() error { return nil }

func (b *builtin) Collective(ctx context.Context, inner call.Runner, c *Call) error {
	rank := b.info.Rank
	b.notices[rank] = c.Card.announce(c.Dst, c.Src, b.export)
	defer c.Card.loans.recall(b.notices[rank].Loan)
	if err := allGather(ctx, inner, b.notices, b.notices[rank:rank+1]); err != nil {
		return err
	}
	for peer := range b.notices {
		if n := &b.notices[peer]; n.Space != c.Card.space && b.sameNode(peer) {
			c.Card.imports.forget(n.Space, &n.Freed)
		}
	}
	findIslands(b.leaders, b.notices, b.info.Members)

	// A reduction in two stages would not add in the order of the ranks.
	if !c.Spec.Verb.Reduces() || b.oneIsland() && HasKernel(c.Spec.Type, c.Spec.Op) {
		if err := b.withinIslands(ctx, inner, c); err != nil || b.oneIsland() {
			return err
		}
	}
	b.adviseNCCL(c.Card)
	return b.stage(ctx, inner, c)
}

// findIslands sets each rank's leader: the first leader on its node that reaches
// it and has room, or else itself.
func findIslands(leaders []int, notices []notice, members []call.Member) {
	type island struct{ leader, size int }
	islands := make([]island, 0, 16)
	for rank := range leaders {
		i := slices.IndexFunc(islands, func(is island) bool {
			return members[is.leader].Node == members[rank].Node && is.size < maxIsland && notices[is.leader].reaches(&notices[rank])
		})
		if i < 0 {
			i, islands = len(islands), append(islands, island{leader: rank})
		}
		islands[i].size++
		leaders[rank] = islands[i].leader
	}
}

func (b *builtin) oneIsland() bool { return slices.Max(b.leaders) == 0 }

// withinIslands has the leaders do their work. If one cannot map its peers'
// memory, as in separate containers, its island falls apart.
func (b *builtin) withinIslands(ctx context.Context, inner call.Runner, c *Call) (err error) {
	v := visit{card: c.Card}
	state, err := b.lead(ctx, c, &v)
	defer func() {
		if state == running {
			err = c.Card.Finish(c.Stream, err)
		}
		v.leave()
	}()
	if err != nil || b.allAlone() {
		return err
	}
	rank := b.info.Rank
	for reports := 0; reports == 0 || slices.Contains(b.outcomes, running); reports++ {
		if state == running {
			if state, err = watchKernel(c, reports < maxReports); err != nil {
				return err
			}
		}
		b.outcomes[rank] = state
		if err := allGather(ctx, inner, b.outcomes, b.outcomes[rank:rank+1]); err != nil {
			return err
		}
	}
	own := b.outcomes[b.leaders[rank]]
	for peer, leader := range b.leaders {
		if b.outcomes[leader] == cannotMap {
			b.leaders[peer] = peer
		}
	}
	if own == cannotMap {
		if b.export = false; !c.Spec.Verb.Reduces() {
			state, err = b.lead(ctx, c, &v) // for the rank's own block
		}
	}
	return err
}

func (b *builtin) allAlone() bool {
	for rank, leader := range b.leaders {
		if leader != rank {
			return false
		}
	}
	return true
}

// watchKernel waits for c's stream: if briefly, until the next report is due.
func watchKernel(c *Call, briefly bool) (state outcome, err error) {
	start := time.Now()
	err = Poll(context.Background(), func() (done bool, err error) {
		if done, err = c.Card.StreamDone(c.Stream); !done && briefly && time.Since(start) > reportInterval {
			state, done = running, true
		}
		return done, err
	})
	return state, err
}

// place is a rank's buffers in the leader's process.
type place struct {
	rank     int
	dst, src cudriver.Ptr
}

// lead queues the work of this rank's island, if it is the leader.
func (b *builtin) lead(ctx context.Context, c *Call, v *visit) (outcome, error) {
	if b.leaders[b.info.Rank] != b.info.Rank {
		return moved, nil
	}
	island := make([]place, 0, 16)
	for rank, leader := range b.leaders {
		if leader != b.info.Rank {
			continue
		}
		dst, src, err := v.enter(&b.notices[rank])
		if errors.Is(err, errRecalled) {
			<-ctx.Done() // the peer's failure is on its way, and is the one to report
			break
		} else if err != nil {
			b.info.Logger.Warn("cannot map the memory of a rank on the same GPU; staging through the host instead",
				zap.String("comm", b.info.Name), zap.Int("peer", b.info.Members[rank].World), zap.Error(err))
			return cannotMap, nil
		}
		island = append(island, place{rank, dst, src})
	}
	if err := ctx.Err(); err != nil {
		return moved, err
	}
	op, jobs := elem.NoOp, copyJobs
	if c.Spec.Verb.Reduces() && len(island) > 1 {
		op, jobs = c.Spec.Op, reduceJobs
	}
	return running, c.Card.combine(c.Spec.Type, op, jobs(&c.Layout, island), c.Stream)
}

// copyJobs reads a block that goes to several ranks only once.
func copyJobs(l *Layout, island []place) (jobs []job) {
	for _, from := range island {
		started := false
		for _, to := range island {
			sent := l.Sent(from.rank, to.rank)
			source, target := from.src+cudriver.Ptr(sent.Offset), to.dst+cudriver.Ptr(l.Received(from.rank, to.rank).Offset)
			if sent.Len == 0 || source == target {
				continue
			}
			if !started || !l.fansOut() {
				jobs, started = append(jobs, job{sources: []cudriver.Ptr{source}, bytes: sent.Len}), true
			}
			last := &jobs[len(jobs)-1]
			last.targets = append(last.targets, target)
		}
	}
	return jobs
}

// reduceJobs computes a result that goes to several ranks only once.
func reduceJobs(l *Layout, island []place) (jobs []job) {
	for _, to := range island {
		received := l.Received(to.rank, to.rank)
		if received.Len == 0 {
			continue
		}
		if jobs == nil || !l.fansOut() {
			sources := make([]cudriver.Ptr, len(island))
			for i, from := range island {
				sources[i] = from.src + cudriver.Ptr(l.Sent(from.rank, to.rank).Offset)
			}
			jobs = append(jobs, job{sources: sources, bytes: received.Len})
		}
		last := &jobs[len(jobs)-1]
		last.targets = append(last.targets, to.dst+cudriver.Ptr(received.Offset))
	}
	return jobs
}

// adviseNCCL logs, once in a process, if the ranks have GPUs of their own.
func (b *builtin) adviseNCCL(card *Card) {
	if b.info.Rank != 0 || len(b.notices) == 1 || b.info.GPUBackend == "nccl" || card.advisedNCCL.Load() {
		return
	}
	gpus := map[uuid.UUID]bool{}
	for i := range b.notices {
		gpus[b.notices[i].GPU] = true
	}
	if len(gpus) == len(b.notices) && !card.advisedNCCL.Swap(true) {
		b.info.Logger.Warn(`the ranks have GPUs of their own, and their data goes through host memory; NCCL would be faster: import engine/nccl and set GPUBackend to "nccl"`,
			zap.String("comm", b.info.Name))
	}
}
