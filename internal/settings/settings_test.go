package settings

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func check[T any](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		got, err := parse(" " + text + "\n")
		assert.NoError(t, err, "%q", text)
		assert.Equal(t, want, got, "%q", text)
	}
	for _, text := range bad {
		_, err := parse(text)
		assert.ErrorContains(t, err, "want", "%q", text)
	}
}

func TestWords(t *testing.T) {
	check(t, Bool, map[string]bool{"TRUE": true, "1": true, "Yes": true, "off": false, "0": false}, "2", "maybe")
	check(t, OneOf("shm", "tcp"), map[string]string{"TCP": "tcp"}, "udp")
	check(t, Count, map[string]int{"007": 7, "0": 0}, "-1", "1.5", "")
}

func TestDuration(t *testing.T) {
	check(t, Duration, map[string]time.Duration{
		"30": 30 * time.Second, "30S": 30 * time.Second, "0.5": 500 * time.Millisecond, "250 ms": 250 * time.Millisecond,
		"5 min": 5 * time.Minute, "1h 30m": 90 * time.Minute, "2 Hours": 2 * time.Hour, "10 seconds": 10 * time.Second,
		"1 millisecond": time.Millisecond, "2 msecs": 2 * time.Millisecond, "-1": -time.Second, "Never": never, "inf": never,
	}, "soon", "NaN", "1e30", "30 parsecs", "1 5")
}

func TestParsePorts(t *testing.T) {
	check(t, ParsePorts, map[string]Ports{"50000-50100": {50000, 50100}, "1 : 2": {1, 2}, "80": {80, 80}},
		"0-10", "9-8", "1-70000", "5-", "a-b")
}

func TestParseAddr(t *testing.T) {
	check(t, ParseAddr, map[string]Addr{
		"node1 : 29500":    {Host: "node1", Port: 29500},
		"[::1]:80":         {Host: "::1", Port: 80},
		"TCP://node1:80":   {Host: "node1", Port: 80},
		"tcp:80":           {Host: "tcp", Port: 80},
		"File:runs/My Job": {File: "runs/My Job"},
		"file:///shared/x": {File: "/shared/x"},
	}, "node1", "::1:80", ":80", "node1:0", "node1:http", "file:", "/shared/x", "http://node1:80")
}

func TestNearest(t *testing.T) {
	names := []string{"LBCOMM_TIMEOUT", "LBCOMM_TOKEN", "LBCOMM_HOST_ID"}
	for misspelt, want := range map[string]string{
		"LBCOMM_TIMOEUT": "LBCOMM_TIMEOUT", "LBCOMM_HOSTID": "LBCOMM_HOST_ID", "lbcomm_token": "LBCOMM_TOKEN", "LBCOMM_COLOUR": "",
	} {
		assert.Equal(t, want, Nearest(misspelt, names))
	}
}
