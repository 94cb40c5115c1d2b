package socket

import (
	"hash/crc32"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/google/uuid"
)

// HasAbstract tells whether this system has abstract Unix sockets.
const HasAbstract = runtime.GOOS == "linux"

// Abstract returns the Unix socket named by id. It vanishes with its listener.
func Abstract(id uuid.UUID) Endpoint { return Endpoint{"unix", "@lbcomm-" + id.String()} }

// Machine describes where a process runs.
type Machine struct {
	Name string // the host name
	ID   string // the host name and the boot id: two machines may share the former
	// Stack is equal for processes that share a loopback interface.
	Stack uuid.UUID
	// PIDs is equal for processes of a machine that share a PID namespace.
	PIDs uint32
}

// ThisMachine describes where this process runs. Systems without /proc tell
// machines apart by name alone.
var ThisMachine = sync.OnceValue(func() Machine {
	name, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	pids, _ := os.Readlink("/proc/self/ns/pid")
	id := name + "/" + strings.TrimSpace(string(boot))
	return Machine{Name: name, ID: id, Stack: uuid.NewSHA1(uuid.Nil, []byte(id+namespace)), PIDs: crc32.ChecksumIEEE([]byte(pids))}
})
