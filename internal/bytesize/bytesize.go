// Package bytesize reads and prints the message sizes of benchmarks.
package bytesize

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Size is a number of bytes. A pointer to it is a command-line flag.
type Size int

var units = []string{"B", "KiB", "MiB", "GiB"}

// Parse reads "8", "4K", "1.5 MB" or "64MiB". All units are powers of 1024.
func Parse(text string) (Size, error) {
	number := strings.ToUpper(strings.TrimSpace(text))
	number = strings.TrimSuffix(number, "B")
	scale := 1.0
	for i, unit := range units[1:] {
		if rest, ok := strings.CutSuffix(strings.TrimSuffix(number, "I"), unit[:1]); ok {
			number, scale = rest, float64(int(1024)<<(10*i))
			break
		}
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if n *= scale; err != nil || n < 0 || n > math.MaxInt/4 || n != math.Trunc(n) {
		return 0, fmt.Errorf("size %q: want a whole number of bytes, such as 8, 4K or 64MiB", text)
	}
	return Size(n), nil
}

// String uses the largest unit that divides s.
func (s Size) String() string {
	if s == 0 {
		return "0"
	}
	unit := 0
	for ; s%1024 == 0 && unit < len(units)-1; unit++ {
		s /= 1024
	}
	return fmt.Sprint(int(s), " ", units[unit])
}

// Set implements flag.Value.
func (s *Size) Set(text string) (err error) {
	*s, err = Parse(text)
	return err
}

// List is sizes, written with commas between them. A pointer to it is a command-line flag.
type List []Size

// String gives plain numbers of bytes.
func (l List) String() string {
	texts := make([]string, len(l))
	for i, size := range l {
		texts[i] = strconv.Itoa(int(size))
	}
	return strings.Join(texts, ",")
}

// Set implements flag.Value.
func (l *List) Set(text string) error {
	*l = nil
	for part := range strings.SplitSeq(text, ",") {
		size, err := Parse(part)
		if err != nil {
			return err
		}
		*l = append(*l, size)
	}
	return nil
}

// Type names the flag's value in help.
func (*Size) Type() string { return "size" }

// Type names the flag's value in help.
func (*List) Type() string { return "sizes" }
