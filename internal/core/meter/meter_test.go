package meter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/stats"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func valid(verb call.Verb, name string) *call.Valid {
	return &call.Valid{Signature: call.Signature{Verb: verb, Name: name}, Counted: true, Sent: 8}
}

func TestCountsByVerbAndByName(t *testing.T) {
	var m Meter
	timing := Timing{Began: 100}
	timing.Idle(110)
	timing.Resume(130)
	timing.Idle(150)
	m.Stop(&timing, call.Barrier, 200)
	m.Record(valid(call.Barrier, ""), 3, &timing)
	m.Record(valid(call.Barrier, "split"), 0, &timing)
	m.Record(&call.Valid{Sent: 1000}, 1000, &timing)
	m.AddBytes(call.Barrier, "split", 1, 2)

	s := m.Snapshot()
	assert.Equal(t, map[string]stats.Op{
		"barrier": {Calls: 1, BytesSent: 8, BytesReceived: 3, Time: 100, Wait: 70},
		"split":   {Calls: 1, BytesSent: 9, BytesReceived: 2, Time: 100, Wait: 70},
	}, s.Ops)
	assert.Equal(t, []int64{1, 17, 5}, []int64{s.Barriers, s.BytesSent, s.BytesReceived})
	m.Reset()
	assert.Zero(t, m.Snapshot())
}

// shortCalls makes calls whose heads take that long, and returns how many read the clock.
func shortCalls(m *Meter, n int, head time.Duration) (timed int) {
	for range n {
		if m.Skip(call.Send) {
			m.RecordUntimed(valid(call.Send, ""), 0)
			continue
		}
		var timing Timing
		m.Begin(&timing, call.Send, true)
		m.Stop(&timing, call.Send, timing.Began+head)
		m.Record(valid(call.Send, ""), 0, &timing)
		timed++
	}
	return timed
}

func TestSamplesStandForTheCallsBetweenThem(t *testing.T) {
	var m Meter
	assert.Less(t, shortCalls(&m, 10_000, 200), 250)
	assert.EqualValues(t, 10_000*200, m.Snapshot().Time)
	m.TimeAll()
	assert.Equal(t, 100, shortCalls(&m, 100, 200))
}

func TestSampleThatLostItsCoreIsNotMultiplied(t *testing.T) {
	var m Meter
	timed := shortCalls(&m, 1000, time.Second)
	assert.Equal(t, time.Duration(timed)*time.Second+time.Duration(1000-timed)*maxHead, m.Snapshot().Time)
}

func TestUntimedCallThatBlocksIsDatedBackByItsHead(t *testing.T) {
	var m Meter
	shortCalls(&m, 10, 200)
	var timing Timing
	m.EndHead(&timing, call.Send, 5000)
	assert.EqualValues(t, 4800, timing.Began)
}
