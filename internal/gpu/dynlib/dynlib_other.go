//go:build !linux || !(amd64 || arm64)

package dynlib

import (
	"fmt"
	"runtime"
)

func open(name string) (uintptr, error) {
	return 0, fmt.Errorf("%s is loaded only on linux/amd64 and linux/arm64, not on %s/%s", name, runtime.GOOS, runtime.GOARCH)
}

func lookup(uintptr, string) Func { return 0 }

// Call is never reached, as no library opens.
func (Func) Call(...uintptr) int32 { return -1 }

// Bind is never reached, as no library opens.
func Bind[F any](Func) (bound F) { return bound }

// Callback is never reached, as no library opens.
func Callback[F any](F) Func { return 0 }
