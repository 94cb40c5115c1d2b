package socket

import (
	"net"
	"time"
)

const (
	// probeAfter is how long a connection is idle before the kernel probes it, so that
	// firewalls and address translators remember it. Probes wake no process.
	probeAfter = 2 * time.Second
	// maxProbes is the most unanswered probes that Linux can be told to allow.
	maxProbes = 127
	// maxSilence is how long the kernel keeps a connection whose peer does not
	// answer. Silence proves no death, so it is far beyond any call's usual deadline.
	maxSilence = 24 * time.Hour
)

// keepAlive has the kernel probe conn, if it is a TCP connection.
func keepAlive(conn net.Conn) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	config := net.KeepAliveConfig{Enable: true, Idle: probeAfter, Interval: probeAfter, Count: maxProbes}
	if !allowSilence(tcp, maxSilence) { // the count of probes then ends the connection
		config.Interval = maxSilence / maxProbes
	}
	_ = tcp.SetKeepAliveConfig(config) // a connection works without it
}
