//go:build !linux

package sys

import "os"

// StartWriteback does nothing.
func StartWriteback(*os.File) {}
