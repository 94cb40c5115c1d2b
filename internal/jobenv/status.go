package jobenv

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
)

// On the status channel a question is one byte, its serial number. The answer
// is one line: that number, so that a late answer is known as such, and a quoted text.
const answerFormat = "%d %q\n"

var server struct {
	lifecycle sync.Mutex // guards socket and done; taken before mu
	socket    *os.File
	done      chan struct{}

	mu      sync.Mutex // guards sources, and is held while they run
	sources []*func() string
}

// ServeStatus answers the launcher's questions with what describe returns, until
// stop is called. The texts of all live callers are joined by newlines. Without a
// status channel it does nothing.
//
// stop may be repeated. It waits for a running describe, so its caller must hold
// no lock that describe takes. After the last stop no goroutine or new descriptor
// remains.
func ServeStatus(describe func() string) (stop func()) {
	server.lifecycle.Lock()
	defer server.lifecycle.Unlock()
	first := server.socket == nil
	if first {
		if server.socket = openInherited(os.Getenv(StatusFD)); server.socket == nil {
			return func() {}
		}
	}
	server.mu.Lock()
	server.sources = append(server.sources, &describe)
	server.mu.Unlock()
	if first {
		server.done = make(chan struct{})
		go answer(server.socket, server.done)
	}
	return sync.OnceFunc(func() { withdraw(&describe) })
}

func withdraw(source *func() string) {
	server.lifecycle.Lock()
	defer server.lifecycle.Unlock()
	server.mu.Lock()
	server.sources = slices.DeleteFunc(server.sources, func(s *func() string) bool { return s == source })
	last := len(server.sources) == 0
	server.mu.Unlock()
	if last {
		server.socket.Close()
		<-server.done
		server.socket = nil
	}
}

func answer(socket io.ReadWriter, done chan<- struct{}) {
	defer close(done)
	var serial [1]byte
	for {
		if _, err := io.ReadFull(socket, serial[:]); err != nil {
			return
		}
		if _, err := fmt.Fprintf(socket, answerFormat, serial[0], describeAll()); err != nil {
			return
		}
	}
}

func describeAll() string {
	server.mu.Lock()
	defer server.mu.Unlock()
	texts := make([]string, len(server.sources))
	for i, describe := range server.sources {
		texts[i] = strings.TrimRight((*describe)(), "\n")
	}
	return strings.Join(texts, "\n")
}
