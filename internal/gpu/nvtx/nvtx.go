// Package nvtx reports ranges to an NVIDIA profiler, such as Nsight Systems.
//
// NVTX has been only a C header since version 3, so there is no library to load. This
// package does what that header does. A profiler names its own library in a variable, and
// that library fills the program's tables with the functions that it wants called.
package nvtx

import (
	"sync"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
)

// Variable is set by a profiler, to the path of its library.
const Variable = "NVTX_INJECTION64_PATH"

// The numbers that nvtxTypes.h gives to tables, modules and functions.
const (
	callbacksTable, versionTable = 1, 3
	coreModule, numModules       = 1, 7
	rangeStartA, rangeEnd        = 5, 7
	version                      = 3
)

// moduleSizes is the length of each module's table, whose first entry is nil.
var moduleSizes = [numModules]uint32{0, 16, 9, 15, 7, 16, 7}

// tables is the memory that the profiler gets, and may keep. As a global it never moves.
var tables struct {
	callbacks struct {
		size      uintptr
		getModule dynlib.Func
	}
	version struct {
		size       uintptr
		number, _  uint32
		setVersion dynlib.Func
	}
	functions [numModules][16]dynlib.Func
	pointers  [numModules][17]*dynlib.Func // to the functions, and then nil
}

func getTable(id uint32) uintptr {
	switch id {
	case callbacksTable:
		return uintptr(unsafe.Pointer(&tables.callbacks))
	case versionTable:
		return uintptr(unsafe.Pointer(&tables.version))
	}
	return 0
}

func getModule(module uint32, table *uintptr, size *uint32) (found uintptr) {
	if module == 0 || module >= numModules {
		return 0
	}
	for i := uint32(1); i < moduleSizes[module]; i++ {
		tables.pointers[module][i] = &tables.functions[module][i]
	}
	if table != nil {
		*table = uintptr(unsafe.Pointer(&tables.pointers[module]))
	}
	if size != nil {
		*size = moduleSizes[module]
	}
	return 1
}

// Profiler implements trace.Profiler. A process has one at most.
type Profiler struct {
	path  string
	once  sync.Once
	start func(name string) uint64 // nil if the profiler takes no ranges
	end   func(id uint64)
}

// New returns the profiler whose library is at path. It loads that at the first range.
func New(path string) *Profiler { return &Profiler{path: path} }

// attach is silent about a library that does not work, as NVTX is.
func (p *Profiler) attach() {
	var initialize dynlib.Func
	library, err := dynlib.Open(p.path)
	if err != nil || library.Resolve(map[string]*dynlib.Func{"InitializeInjectionNvtx2": &initialize}) != nil {
		return
	}
	t := &tables
	t.callbacks.size, t.callbacks.getModule = unsafe.Sizeof(t.callbacks), dynlib.Callback(getModule)
	t.version.size, t.version.number, t.version.setVersion = unsafe.Sizeof(t.version), version, dynlib.Callback(func(uint32) {})
	core := &t.functions[coreModule]
	if initialize.Call(uintptr(dynlib.Callback(getTable))) != 0 && core[rangeStartA] != 0 && core[rangeEnd] != 0 {
		p.start, p.end = dynlib.Bind[func(string) uint64](core[rangeStartA]), dynlib.Bind[func(uint64)](core[rangeEnd])
	}
}

// Start begins a range, which any thread may end.
func (p *Profiler) Start(name string) (id uint64) {
	p.once.Do(p.attach)
	if p.start == nil {
		return 0
	}
	return p.start(name)
}

// End ends a range.
func (p *Profiler) End(id uint64) {
	if p.end != nil {
		p.end(id)
	}
}
