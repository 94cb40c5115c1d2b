package launch

import (
	"bytes"
	"io"
	"slices"
)

const (
	// maxLine bounds the memory for a rank that never ends its line.
	maxLine = 64 << 20
	// readSize is the least that is asked of a pipe.
	readSize = 16 << 10
)

// copyLines passes on what read returns, in whole lines, until either side fails.
// A line with a carriage return in it is being redrawn, and is passed on as it
// comes. It ends the last line, and any that has limit bytes waiting.
func copyLines(write func([]byte) error, read func([]byte) (int, error), limit int) {
	var pending []byte
	open := false // a part of the line has been passed on
	for {
		pending = slices.Grow(pending, readSize)
		old := len(pending)
		n, err := read(pending[old:min(cap(pending), limit)])
		pending = pending[:old+n]
		ready := 0
		if i := bytes.LastIndexByte(pending[old:], '\n'); i >= 0 {
			ready, open = old+i+1, false
		}
		open = open || bytes.IndexByte(pending[max(ready, old):], '\r') >= 0
		if len(pending)-ready == limit || err != nil && (open || len(pending) > ready) {
			pending = append(pending, '\n')
			ready, open = len(pending), false
		} else if open {
			ready = len(pending)
		}
		if ready > 0 && write(pending[:ready]) != nil || err != nil {
			return
		}
		pending = slices.Delete(pending, 0, ready)
	}
}

// A display is a file or terminal on which several streams appear.
type display struct {
	open *stream // whose unfinished line it ends with
}

// A stream is one source of lines: a rank's stdout or stderr, or the launcher.
type stream struct {
	to      io.Writer
	display *display
	tag     string

	midLine bool // it has left a line unfinished
	last    byte // that it wrote
	redraws bool // its line goes on after a carriage return, so this was not half of a CRLF
}

// render returns what to write for the stream's next text. No stream writes into
// another's line: it starts a new one, or if both are redrawn, draws over it.
func (s *stream) render(text []byte) []byte {
	var out []byte
	other := s.display.open
	if s.midLine && other != s { // its line was interrupted, and needs no end
		text, s.midLine = bytes.TrimPrefix(text, []byte("\n")), false
	}
	if len(text) == 0 {
		s.last, s.redraws = '\n', false
		return nil
	}
	lineStart := bytes.LastIndexByte(text, '\n') + 1
	unfinished := text[lineStart:]
	s.redraws = lineStart == 0 && (s.redraws || s.last == '\r') || bytes.ContainsRune(bytes.TrimRight(unfinished, "\r"), '\r')
	switch {
	case other == nil || other == s:
	case other.redraws && s.redraws && lineStart == 0:
		out = append(out, '\r')
	default:
		out = append(out, '\n')
	}
	out = s.appendTagged(out, text)
	s.last, s.midLine, s.display.open = text[len(text)-1], false, nil
	if len(unfinished) > 0 {
		s.midLine, s.display.open = true, s
	}
	return out
}

// appendTagged puts the tag before each line, and each redrawing of one.
func (s *stream) appendTagged(out, text []byte) []byte {
	if s.tag == "" && out == nil {
		return text
	}
	previous := byte('\n')
	if s.midLine {
		previous = s.last
	}
	for len(text) > 0 {
		if previous == '\n' || previous == '\r' && text[0] != '\r' && text[0] != '\n' {
			out = append(out, s.tag...)
		}
		end := bytes.IndexAny(text, "\r\n") + 1
		if end == 0 {
			end = len(text)
		}
		out, previous, text = append(out, text[:end]...), text[end-1], text[end:]
	}
	return out
}
