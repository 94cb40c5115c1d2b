package promstats_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/stats"
	"github.com/lbcomm/lbcomm/stats/promstats"
)

type fixed stats.Snapshot

func (f fixed) Stats() stats.Snapshot { return stats.Snapshot(f) }

func TestEveryCounterIsExported(t *testing.T) {
	source := fixed{
		Ops:  map[string]stats.Op{"send": {Calls: 1, BytesSent: 2, BytesReceived: 3, Time: 4 * time.Second, Wait: time.Second / 2}},
		Wire: map[stats.Route]stats.Traffic{{Peer: 7, Transport: "tcp"}: {BytesSent: 5, BytesReceived: 6}},
	}
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(promstats.NewCollector(source, prometheus.Labels{"comm": "world"})))
	require.NoError(t, registry.Register(promstats.NewCollector(fixed{}, prometheus.Labels{"comm": "idle"})))
	families, err := registry.Gather()
	require.NoError(t, err)
	got := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			series := family.GetName()
			for _, label := range metric.GetLabel() {
				series += " " + label.GetName() + "=" + label.GetValue()
			}
			got[series] = metric.GetCounter().GetValue()
		}
	}
	require.Equal(t, map[string]float64{
		"lbcomm_calls_total comm=world op=send":                                      1,
		"lbcomm_payload_bytes_total comm=world direction=sent op=send":               2,
		"lbcomm_payload_bytes_total comm=world direction=received op=send":           3,
		"lbcomm_call_seconds_total comm=world op=send":                               4,
		"lbcomm_wait_seconds_total comm=world op=send":                               0.5,
		"lbcomm_wire_bytes_total comm=world direction=sent peer=7 transport=tcp":     5,
		"lbcomm_wire_bytes_total comm=world direction=received peer=7 transport=tcp": 6,
	}, got)
}

func ExampleNewCollector() {
	err := engine.RunLocal(context.Background(), 1, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		registry := prometheus.NewRegistry() // serve it with promhttp.HandlerFor
		registry.MustRegister(promstats.NewCollector(c, prometheus.Labels{"comm": c.Name()}))
		if err := c.Barrier(ctx); err != nil {
			return err
		}
		families, err := registry.Gather()
		for _, family := range families {
			fmt.Println(family.GetName())
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// lbcomm_call_seconds_total
	// lbcomm_calls_total
	// lbcomm_payload_bytes_total
	// lbcomm_wait_seconds_total
}
