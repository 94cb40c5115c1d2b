package shm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/internal/transport"
)

// stageNew stages a payload that differs from the last.
func stageNew(p *pool, c *crossing, size int) int {
	return p.stage(&transport.Frame{Payload: make([]byte, size), Content: lastContent.Add(1)}, c)
}

func TestPoolGoesBackToAFewSlotsAfterABurst(t *testing.T) {
	for size, want := range map[int]int{maxClaimed: warmSlots, maxClaimed + 1: largeInTurn} {
		p, near := newPool(new(slots)), new(crossing)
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
		require.Len(t, inTurn, want)
	}
}

func TestSlotsKeepToOneRoute(t *testing.T) {
	p, routeOf := newPool(new(slots)), make(map[int]route)
	near, far := new(crossing), &crossing{distance: maxDistance}
	for i := range 200 {
		c := []*crossing{near, far, far}[i%3]
		slot := stageNew(p, c, 2*maxClaimed)
		if _, seen := routeOf[slot]; !seen {
			routeOf[slot] = c.route(2 * maxClaimed)
		}
		require.Equal(t, routeOf[slot], c.route(2*maxClaimed))
		p.release(slot)
	}
	require.Len(t, routeOf, 2*largeInTurn)
}

func TestAChangeOfRouteTakesNoMoreSlots(t *testing.T) {
	p := newPool(new(slots))
	for _, c := range []crossing{{}, {distance: maxDistance}, {}} {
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
		far.crossing.distance = maxDistance
		routeOf := func(l *Link, shared bool) route {
			f := frame(filled(5000, 0))
			f.Shared = shared
			require.True(t, l.Send(f))
			return l.pool.uses[l.pool.newest].route
		}
		require.Equal(t, throughCache, routeOf(near, false))
		require.Equal(t, throughMemory, routeOf(far, false))
		near.pool.toSeveral.distance = maxDistance
		require.Equal(t, throughMemory, routeOf(near, true))
	})
}

// A look overwrites its slot.
func TestALookWaitsForEveryReader(t *testing.T) {
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		sender, shared := newEnd(t), frame(filled(2*maxClaimed, 1))
		first, firstIn := connect(t, sender, newEnd(t))
		second, secondIn := connect(t, sender, newEnd(t))
		shared.Shared, first.pool.toSeveral.unprobed = true, probeEvery
		require.True(t, first.Send(shared) && second.Send(shared))
		require.NotNil(t, first.pool.uses[first.pool.newest].probe)
		for range 2 * warmSlots {
			receive(t, firstIn)
			require.True(t, first.Send(frame(filled(2*maxClaimed, 2))))
		}
		require.Equal(t, shared.Payload, receive(t, secondIn))
	})
}
