// Package promstats exports a rank's counters to Prometheus. It is a package of
// its own so that only programs that import it link the client library.
//
//	lbcomm_calls_total{op}
//	lbcomm_call_seconds_total{op}
//	lbcomm_wait_seconds_total{op}
//	lbcomm_payload_bytes_total{op, direction}
//	lbcomm_wire_bytes_total{peer, transport, direction}
//
// The direction is sent or received. Package stats defines the quantities.
package promstats

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lbcomm/lbcomm/stats"
)

// Source is an *engine.Comm or an *lbcomm.Manager.
type Source interface{ Stats() stats.Snapshot }

type collector struct {
	source                           Source
	calls, time, wait, payload, wire *prometheus.Desc
}

// NewCollector returns a collector that reads source at each scrape. labels go
// on every series. Collectors in one registry need the same names of labels and
// different values, such as the rank or the communicator's name.
func NewCollector(source Source, labels prometheus.Labels) prometheus.Collector {
	describe := func(name, help string, variable ...string) *prometheus.Desc {
		return prometheus.NewDesc("lbcomm_"+name+"_total", help, variable, labels)
	}
	return &collector{
		source:  source,
		calls:   describe("calls", "Calls that succeeded.", "op"),
		time:    describe("call_seconds", "Time from the start of each call to its end.", "op"),
		wait:    describe("wait_seconds", "Time in which callers were blocked and no data moved.", "op"),
		payload: describe("payload_bytes", "Logical bytes of the calls' buffers.", "op", "direction"),
		wire:    describe("wire_bytes", "Bytes that the transports carried, headers included.", "peer", "transport", "direction"),
	}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.calls, c.time, c.wait, c.payload, c.wire} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	emit := func(desc *prometheus.Desc, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.CounterValue, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	counted := c.source.Stats()
	for name, op := range counted.Ops {
		emit(c.calls, float64(op.Calls), name)
		emit(c.time, op.Time.Seconds(), name)
		emit(c.wait, op.Wait.Seconds(), name)
		emit(c.payload, float64(op.BytesSent), name, "sent")
		emit(c.payload, float64(op.BytesReceived), name, "received")
	}
	for route, traffic := range counted.Wire {
		peer := strconv.Itoa(route.Peer)
		emit(c.wire, float64(traffic.BytesSent), peer, route.Transport, "sent")
		emit(c.wire, float64(traffic.BytesReceived), peer, route.Transport, "received")
	}
}
