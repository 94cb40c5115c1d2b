package gpu

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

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
	info         *call.Info
	nodes        [][]int // the ranks of each
	hasNeighbour bool    // another rank is on this one's node

	// Only collectives use the rest, one at a time.
	export   bool // whether another process may want to map this rank's buffers
	notices  []notice
	leaders  []int
	outcomes []outcome
	loan     *loan
	lease    lease
	visit    visit
	island   []place
	work     workList
}

// outcome is what a leader tells the ranks after its work.
type outcome uint8

const (
	moved     outcome = iota
	movedLate         // after its lease had expired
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
	byNode := map[int][]int{}
	for rank, member := range info.Members {
		byNode[member.Node] = append(byNode[member.Node], rank)
		b.hasNeighbour = b.hasNeighbour || rank != info.Rank && b.sameNode(rank)
	}
	b.export = b.hasNeighbour
	b.nodes = slices.Collect(maps.Values(byNode))
	return b
}

func (b *builtin) sameNode(rank int) bool {
	return b.info.Members[rank].Node == b.info.Members[b.info.Rank].Node
}

func (b *builtin) Close() error {
	if b.loan != nil {
		b.loan.close()
	}
	return nil
}

func (b *builtin) Collective(ctx context.Context, inner call.Runner, c *Call) error {
	if b.loan == nil {
		b.loan = openLoan()
	}
	err := b.carry(ctx, inner, c)
	if b.loan.recall(); err != nil && b.hasNeighbour {
		time.Sleep(leaseTime)
	}
	return err
}

func (b *builtin) carry(ctx context.Context, inner call.Runner, c *Call) error {
	if err := b.exchangeNotices(ctx, inner, c.GPU.announce(b.loan, c.Dst, c.Src, b.export)); err != nil {
		return err
	}
	for peer := range b.notices {
		if n := &b.notices[peer]; n.Space != c.GPU.space && b.sameNode(peer) {
			c.GPU.imports.forget(n.Space, &n.Freed)
		}
	}
	b.findIslands()

	// A reduction in two stages would not add in the order of the ranks.
	if !c.Spec.Verb.Reduces() || b.oneIsland() && HasKernel(c.Spec.Type, c.Spec.Op) {
		if err := b.withinIslands(ctx, inner, c); err != nil || b.oneIsland() {
			return err
		}
	}
	b.adviseNCCL(c.GPU)
	return b.stage(ctx, inner, c)
}

// findIslands sets each rank's leader: the first leader on its node that reaches
// it and has room, or else itself.
func (b *builtin) findIslands() {
	type island struct{ leader, size int }
	islands := make([]island, 0, 16)
	for _, ranks := range b.nodes {
		islands = islands[:0]
		for _, rank := range ranks {
			i := slices.IndexFunc(islands, func(is island) bool {
				return is.size < maxIsland && b.notices[is.leader].reaches(&b.notices[rank])
			})
			if i < 0 {
				i, islands = len(islands), append(islands, island{leader: rank})
			}
			islands[i].size++
			b.leaders[rank] = islands[i].leader
		}
	}
}

func (b *builtin) oneIsland() bool { return slices.Max(b.leaders) == 0 }

// withinIslands has the leaders do their work. If one cannot map its peers'
// memory, as in separate containers, its island falls apart.
func (b *builtin) withinIslands(ctx context.Context, inner call.Runner, c *Call) (err error) {
	if c.Layout.varying && !b.allAlone() {
		if err := c.Layout.gatherRows(ctx, inner, b.info.Rank, b.leaders); err != nil {
			return err
		}
	}
	b.visit.gpu = c.GPU
	state, err := b.lead(ctx, c)
	defer func() {
		if state == running {
			err = c.GPU.Finish(c.Stream, err)
		}
		b.visit.leave()
	}()
	if err != nil || b.allAlone() {
		return err
	}
	if state, err = b.awaitLeaders(ctx, inner, c, state); err != nil {
		return err
	}
	own := b.outcomes[b.leaders[b.info.Rank]]
	for peer, leader := range b.leaders {
		if b.outcomes[leader] == cannotMap {
			b.leaders[peer] = peer
		}
	}
	if own == cannotMap {
		if b.export = false; !c.Spec.Verb.Reduces() {
			b.visit.leave()
			state, err = b.lead(ctx, c) // for the rank's own block
		}
	}
	return err
}

// awaitLeaders returns once all leaders' work is done. state is that of this rank's,
// and so is the result, even with an error.
func (b *builtin) awaitLeaders(ctx context.Context, inner call.Runner, c *Call, state outcome) (_ outcome, err error) {
	for reports := 0; reports == 0 || slices.Contains(b.outcomes, running); reports++ {
		if state == running {
			if state, err = watchKernel(c, reports < maxReports); err != nil {
				return state, err
			}
			if state == moved && b.lease.expired() {
				state = movedLate
			}
		}
		if err := b.report(ctx, inner, state); err != nil {
			return state, err
		}
	}
	if slices.Contains(b.outcomes, movedLate) { // all must show that they stayed
		_, err = inner.Run(ctx, call.Spec{Verb: call.Barrier})
	}
	return state, err
}

// report tells all ranks the leaders' outcomes.
func (b *builtin) report(ctx context.Context, inner call.Runner, own outcome) error {
	rank := b.info.Rank
	clear(b.outcomes)
	if b.outcomes[rank] = own; !b.oneIsland() {
		return allGather(ctx, inner, b.outcomes, b.outcomes[rank:rank+1])
	}
	_, err := inner.Run(ctx, call.Spec{Verb: call.Broadcast, Type: elem.Uint8, Dst: elem.Bytes(b.outcomes[:1])})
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
		if done, err = c.GPU.StreamDone(c.Stream); !done && briefly && time.Since(start) > reportInterval {
			state, done = running, true
		}
		return done, err
	})
	return state, err
}

// lead queues the work of this rank's island, if it is the leader.
func (b *builtin) lead(ctx context.Context, c *Call) (outcome, error) {
	if b.leaders[b.info.Rank] != b.info.Rank {
		return moved, nil
	}
	b.island = b.island[:0]
	for rank, leader := range b.leaders {
		if leader != b.info.Rank {
			continue
		}
		dst, src, err := b.visit.enter(&b.notices[rank])
		if errors.Is(err, errRecalled) {
			// The peer's failure is on its way, and is the one to report.
			ctx, stop := Either(ctx, c.Alive)
			<-ctx.Done()
			stop()
			return moved, ctx.Err()
		} else if err != nil {
			b.info.Logger.Warn("cannot map the memory of a rank on the same GPU; staging through the host instead",
				zap.String("comm", b.info.Name), zap.Int("peer", b.info.Members[rank].World), zap.Error(err))
			return cannotMap, nil
		}
		b.island = append(b.island, place{rank, dst, src})
	}
	if err := cmp.Or(ctx.Err(), c.Alive.Err()); err != nil {
		return moved, err
	}
	op := elem.NoOp
	if b.work.reset(); c.Spec.Verb.Reduces() && len(b.island) > 1 {
		op = c.Spec.Op
		b.work.addReductions(&c.Layout, b.island)
	} else {
		b.work.addCopies(&c.Layout, b.island)
	}
	return running, c.GPU.combine(c.Spec.Type, op, &b.work, c.Stream)
}

// adviseNCCL logs, once in a process, if the ranks have GPUs of their own.
func (b *builtin) adviseNCCL(gc *Context) {
	if b.info.Rank != 0 || len(b.notices) == 1 || b.info.GPUBackend == "nccl" || gc.advisedNCCL.Load() {
		return
	}
	gpus := map[uuid.UUID]bool{}
	for i := range b.notices {
		gpus[b.notices[i].GPU] = true
	}
	if len(gpus) == len(b.notices) && !gc.advisedNCCL.Swap(true) {
		b.info.Logger.Warn(`the ranks have GPUs of their own, and their data goes through host memory; NCCL would be faster: import engine/nccl and set GPUBackend to "nccl"`,
			zap.String("comm", b.info.Name))
	}
}
