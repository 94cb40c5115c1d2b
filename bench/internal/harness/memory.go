//go:build linux

package harness

import (
	"fmt"
	"os"
	"strings"
)

// Memory returns the bytes that a field of a file in /proc/self gives, such as VmHWM of status.
func Memory(file, field string) (bytes float64, err error) {
	text, err := os.ReadFile("/proc/self/" + file)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), field+":")
	var kib float64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("%s in /proc/self/%s: %w", field, file, err)
	}
	return kib * 1024, nil
}
