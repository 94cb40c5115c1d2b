package shm

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func poolFor(peers int) *pool {
	p := newPool(new(slots))
	for range peers {
		p.join(new(Link))
	}
	return p
}

// stageNew stages a payload that differs from the last.
func stageNew(p *pool, c *distance, size int) int {
	return p.stage(frame(make([]byte, size)), c)
}

func TestPoolGoesBackToAFewSlotsAfterABurst(t *testing.T) {
	for _, tc := range []struct{ peers, size, want int }{
		{7, maxClaimed, warmSlots}, {1, maxClaimed + 1, warmSlots}, {2, maxClaimed + 1, warmSlots / 2}, {7, maxClaimed + 1, minInTurn},
	} {
		p, near, size := poolFor(tc.peers), new(distance), tc.size
		var burst []int
		for range 7 * linkSlots {
			burst = append(burst, stageNew(p, near, size))
		}
		for _, slot := range burst {
			p.release(slot)
		}
		inTurn := make(map[int]bool)
		for range 200 {
			slot := stageNew(p, near, size)
			inTurn[slot] = true
			p.release(slot)
		}
		require.Len(t, inTurn, tc.want, "%+v", tc)
	}
}

func TestSlotsKeepToOneRoute(t *testing.T) {
	p, routeOf := poolFor(7), make(map[int]route)
	near, far := new(distance), &distance{score: maxScore}
	for i := range 200 {
		c := []*distance{near, far, far}[i%3]
		slot := stageNew(p, c, 2*maxClaimed)
		if _, seen := routeOf[slot]; !seen {
			routeOf[slot] = c.route(2 * maxClaimed)
		}
		require.Equal(t, routeOf[slot], c.route(2*maxClaimed))
		p.release(slot)
	}
	require.Len(t, routeOf, 2*minInTurn)
}

func TestAChangeOfRouteTakesNoMoreSlots(t *testing.T) {
	p := newPool(new(slots))
	for _, c := range []distance{{}, {score: maxScore}, {}} {
		for range 100 {
			p.release(stageNew(p, &c, minStreamed))
		}
		require.Equal(t, warmSlots, p.used)
	}
}

func TestEachAudienceHasItsOwnRoute(t *testing.T) {
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		sender := newEnd(t)
		near, _ := connect(t, sender, newEnd(t))
		far, _ := connect(t, sender, newEnd(t))
		far.distance.score = maxScore
		routeOf := func(l *Link, shared bool) route {
			f := frame(filled(5000, 0))
			f.Shared = shared
			require.True(t, l.Send(f))
			return l.pool.uses[l.pool.newest].route
		}
		require.Equal(t, throughCache, routeOf(near, false))
		require.Equal(t, throughMemory, routeOf(far, false))
		near.pool.toSeveral.score = maxScore
		require.Equal(t, throughMemory, routeOf(near, true))
	})
}

// A look overwrites its slot.
func TestALookWaitsForEveryReader(t *testing.T) {
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		sender, shared := newEnd(t), frame(filled(2*maxClaimed, 1))
		first, firstIn := connect(t, sender, newEnd(t))
		second, secondIn := connect(t, sender, newEnd(t))
		const undecided = maxScore / 2
		shared.Shared, first.pool.toSeveral = true, distance{score: undecided, unprobed: probeEvery}
		require.True(t, first.Send(shared) && second.Send(shared))
		for range 2 * warmSlots {
			receive(t, firstIn)
			require.True(t, first.Send(frame(filled(2*maxClaimed, 2))))
		}
		require.Equal(t, undecided, first.pool.toSeveral.score)
		require.Equal(t, shared.Payload, receive(t, secondIn))
		second.reclaim()
		require.NotEqual(t, undecided, first.pool.toSeveral.score)
	})
}

func TestAPayloadIsZeroCopyForAllItsReadersOrForNone(t *testing.T) {
	const size, readers = 128 << 10, 3
	p, staged := newPool(new(slots)), 0
	for range probeEvery/size + 2 {
		f := frame(make([]byte, size))
		if p.admitsZeroCopy(f, &p.toSeveral) {
			for range readers - 1 {
				require.True(t, p.admitsZeroCopy(f, &p.toSeveral))
			}
			continue
		}
		staged++
		for range readers - 1 {
			p.stage(f, &p.toSeveral)
			require.False(t, p.admitsZeroCopy(f, &p.toSeveral))
		}
	}
	require.Equal(t, 1, staged)
	require.Equal(t, noSlot, p.newest, "a zero-copy send lets go of the slot that is to be probed")
}
