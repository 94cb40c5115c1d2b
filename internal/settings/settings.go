// Package settings parses values as people type them: with stray spaces, in
// either letter case, with or without a unit. Errors say what is allowed; the
// caller adds the setting's name.
package settings

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

// Text parses a value whose case matters.
func Text(s string) (string, error) { return strings.TrimSpace(s), nil }

// Count parses a decimal number that is not negative.
func Count(s string) (int, error) {
	n, err := strconv.Atoi(fold(s))
	if err != nil || n < 0 {
		return 0, errors.New("want a whole number, 0 or more")
	}
	return n, nil
}

// Bool parses the usual ways to say yes and no.
func Bool(s string) (bool, error) {
	switch fold(s) {
	case "1", "true", "t", "yes", "y", "on":
		return true, nil
	case "0", "false", "f", "no", "n", "off":
		return false, nil
	}
	return false, errors.New("want true or false (or 1, 0, yes, no, on, off)")
}

// OneOf returns a parser of the given lower-case words.
func OneOf(words ...string) func(string) (string, error) {
	return func(s string) (string, error) {
		if !slices.Contains(words, fold(s)) {
			return "", fmt.Errorf("want one of %s", strings.Join(words, ", "))
		}
		return fold(s), nil
	}
}

// never is the Duration of a limit that is switched off.
const never time.Duration = -1

// Longer words come first: at any position, the first match wins.
var unitWords = strings.NewReplacer(
	"milliseconds", "ms", "millisecond", "ms", "msecs", "ms", "msec", "ms",
	"seconds", "s", "second", "s", "secs", "s", "sec", "s",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h", "hrs", "h", "hr", "h")

// Duration parses "30", which is in seconds, "1m30s", "5 min" or "never".
func Duration(s string) (time.Duration, error) {
	s = fold(s)
	if slices.Contains([]string{"never", "none", "off", "inf", "infinite"}, s) {
		return never, nil
	}
	if seconds, err := strconv.ParseFloat(s, 64); err == nil && math.Abs(seconds) < math.MaxInt64/float64(time.Second) {
		return time.Duration(seconds * float64(time.Second)), nil
	}
	d, err := time.ParseDuration(strings.ReplaceAll(unitWords.Replace(s), " ", ""))
	if err != nil {
		return 0, errors.New("want a duration such as 30 (seconds), 500ms, 10m or 1h30m, or never")
	}
	return d, nil
}

// Port parses a TCP port other than 0.
func Port(s string) (uint16, error) {
	n, err := strconv.ParseUint(fold(s), 10, 16)
	if err != nil || n == 0 {
		return 0, errors.New("want a port from 1 to 65535")
	}
	return uint16(n), nil
}

// Ports is an inclusive range of TCP ports. The zero value stands for any port.
type Ports struct{ First, Last uint16 }

// ParsePorts parses "50000-50100", "50000:50100" or a single port.
func ParsePorts(s string) (Ports, error) {
	from, to, isRange := strings.Cut(strings.Replace(s, ":", "-", 1), "-")
	if !isRange {
		to = from
	}
	first, errFirst := Port(from)
	last, errLast := Port(to)
	if errFirst != nil || errLast != nil || first > last {
		return Ports{}, errors.New("want a range of ports within 1-65535, such as 50000-50100")
	}
	return Ports{first, last}, nil
}

// Addr is a rendezvous: a file, or else a host and a port.
type Addr struct {
	File string
	Host string
	Port uint16
}

// ParseAddr parses "host:port", "[::1]:port" and "file:PATH", and the
// "tcp://host:port" and "file:///path" that PyTorch's users know.
func ParseAddr(s string) (Addr, error) {
	s = strings.TrimSpace(s)
	scheme, rest, _ := strings.Cut(s, ":")
	rest, slashes := strings.CutPrefix(strings.TrimSpace(rest), "//")
	switch {
	case fold(scheme) == "file" && rest != "":
		return Addr{File: rest}, nil
	case fold(scheme) == "tcp" && slashes:
		s = rest
	}
	host, portText, err := net.SplitHostPort(s)
	host = strings.TrimSpace(host)
	if err != nil || host == "" || strings.ContainsAny(host, " /") || fold(host) == "file" {
		return Addr{}, errors.New("want HOST:PORT, [IPv6 address]:PORT or file:PATH")
	}
	port, err := Port(portText)
	return Addr{Host: host, Port: port}, err
}

// Nearest returns the name that a misspelt one most resembles, or "" if none is close.
func Nearest(misspelt string, names []string) string {
	best, limit := "", 3
	for _, name := range names {
		if d := editDistance(fold(misspelt), fold(name)); d < limit {
			best, limit = name, d
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
