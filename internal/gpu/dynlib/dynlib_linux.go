//go:build amd64 || arm64

package dynlib

import "github.com/ebitengine/purego"

func open(name string) (uintptr, error) {
	return purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func lookup(library uintptr, name string) Func {
	address, _ := purego.Dlsym(library, name) // 0 says that it is missing
	return Func(address)
}

// Call calls f, which returns an int. A pointer must be converted to uintptr in
// the argument list itself, which keeps what it points to in place.
//
//go:uintptrescapes
func (f Func) Call(args ...uintptr) int32 {
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return int32(result)
}

// Bind returns f as a Go function of type F, for what Call cannot pass or
// return, such as a struct by value. Its calls are slower.
func Bind[F any](f Func) F {
	var bound F
	purego.RegisterFunc(&bound, uintptr(f))
	return bound
}

// Callback returns f, whose arguments are integers or pointers, as a C function. It is never freed.
func Callback[F any](f F) Func { return Func(purego.NewCallback(f)) }
