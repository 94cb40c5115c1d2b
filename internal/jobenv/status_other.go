//go:build !unix

package jobenv

import "os"

func openInherited(string) *os.File { return nil }
