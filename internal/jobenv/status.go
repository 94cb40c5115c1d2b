package jobenv

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// The lines of the status channel. An answer repeats its question's serial
// number, so that a late one is known as such.
const (
	questionFormat = "status %d\n"
	answerFormat   = "%d %q\n"
	exitFormat     = "exit %d %q %t\n"
)

// Exit is the launcher's word that a rank has ended.
type Exit struct {
	Rank int
	How  string // "exited with status 1"
	// Final says that nobody will start the rank again: it has ended well, or the launcher has no restart left.
	Final bool
}

func (e Exit) String() string { return fmt.Sprintf("rank %d %s", e.Rank, e.How) }

// The launcher tells of an Exit once, and it holds for the rest of the process.
var (
	firstExit          atomic.Pointer[Exit]
	exited, markExited = context.WithCancel(context.Background()) // ends after firstExit is set
)

// AfterExit calls f, as context.AfterFunc would, once the launcher has told of
// an Exit. The launcher is heard only while some ServeStatus is live.
func AfterExit(f func(Exit)) (stop func() bool) {
	return context.AfterFunc(exited, func() { f(*firstExit.Load()) })
}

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
		server.socket = openInherited(os.Getenv(StatusFD))
		if server.socket == nil {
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
	for lines := bufio.NewScanner(socket); lines.Scan(); {
		var serial int
		var exit Exit
		if _, err := fmt.Sscanf(lines.Text(), questionFormat, &serial); err == nil {
			_, _ = fmt.Fprintf(socket, answerFormat, serial, describeAll()) // if it fails, so does the next read
		} else if _, err := fmt.Sscanf(lines.Text(), exitFormat, &exit.Rank, &exit.How, &exit.Final); err == nil {
			firstExit.CompareAndSwap(nil, &exit)
			markExited()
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
