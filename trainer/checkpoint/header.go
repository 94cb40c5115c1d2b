package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// version is that of the format. Load reads every version up to it.
const version = 1

// A safetensors file is the length of its header, the header in JSON, and the tensors end to end.
const (
	lengthBytes = 8
	// maxJSON bounds a header, as safetensors itself does, and an index.
	maxJSON = 100_000_000

	metadataKey = "__metadata__"
	// Our keys in the metadata. The last two go before the name of a tensor.
	ourKeys    = "lbcomm."
	versionKey = ourKeys + "version"
	sumKey     = ourKeys + "crc32c."
	schemaKey  = ourKeys + "type."
)

// dtypes has safetensors' names for the real types.
var dtypes = [...]string{
	elem.Int8: "I8", elem.Int16: "I16", elem.Int32: "I32", elem.Int64: "I64",
	elem.Uint8: "U8", elem.Uint16: "U16", elem.Uint32: "U32", elem.Uint64: "U64",
	elem.Float16: "F16", elem.BFloat16: "BF16", elem.Float32: "F32", elem.Float64: "F64",
}

// encodeHeader returns all that precedes the tensors of a file, in the memory of b if that suffices.
// Its length does not depend on their checksums, so it can be written again once those are known.
func encodeHeader(b []byte, tasks []*task) ([]byte, error) {
	b = fmt.Appendf(append(b[:0], make([]byte, lengthBytes)...), `{%q:{"format":"pt",%q:"%d"`, metadataKey, versionKey, version)
	for _, t := range tasks {
		b = fmt.Appendf(b, `,%s:"%08x"`, quote(sumKey+t.Name), t.Sum)
		if t.Schema != "" {
			b = fmt.Appendf(b, `,%s:%s`, quote(schemaKey+t.Name), quote(t.Schema))
		}
	}
	b = append(b, '}')
	offset := 0
	for _, t := range tasks {
		b = fmt.Appendf(b, `,%s:{"dtype":%q,"shape":[`, quote(t.Name), dtypes[t.Type])
		for i, dim := range t.Shape {
			if i > 0 {
				b = append(b, ',')
			}
			b = strconv.AppendInt(b, int64(dim), 10)
		}
		b = fmt.Appendf(b, `],"data_offsets":[%d,%d]}`, offset, offset+t.bytes())
		offset += t.bytes()
	}
	b = append(b, '}')
	b = append(b, bytes.Repeat([]byte{' '}, -len(b)&7)...) // aligns the tensors
	if n := len(b) - lengthBytes; n > maxJSON {
		return nil, invalid("the names of %d tensors need a header of %d bytes, and safetensors allows %d", len(tasks), n, maxJSON)
	}
	binary.LittleEndian.PutUint64(b, uint64(len(b)-lengthBytes))
	return b, nil
}

func quote(s string) []byte {
	quoted, _ := json.Marshal(s) // cannot fail for a string
	return quoted
}

// A header is what a safetensors file says of itself.
type header struct {
	tensors  map[string]*headerEntry
	metadata map[string]string
	ours     bool     // Save has written the file
	length   int64    // of all that precedes the tensors
	sum      checksum // of those bytes
}

type headerEntry struct {
	DType   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`

	name string
	typ  elem.Type // Invalid for a dtype that Load does not know, which matters only if it is wanted
}

// parseHeader reads the header of a file of the given size, and checks that the tensors fill the
// rest exactly. Its errors complete a sentence that begins with the name of the file.
func parseHeader(r io.Reader, size int64) (*header, error) {
	h := &header{tensors: map[string]*headerEntry{}}
	r = io.TeeReader(r, &h.sum)
	if size < lengthBytes {
		return nil, fmt.Errorf("is truncated: it has %d bytes", size)
	}
	var prefix [lengthBytes]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	n := binary.LittleEndian.Uint64(prefix[:])
	switch {
	case n > maxJSON:
		return nil, fmt.Errorf("is no safetensors file, or is damaged: it begins with %q, for a header of %d bytes where %d are allowed", prefix, n, maxJSON)
	case int64(n) > size-lengthBytes:
		return nil, fmt.Errorf("is truncated: it has %d bytes, and its header alone should have %d", size, n)
	}
	h.length = lengthBytes + int64(n)
	if err := h.decode(json.NewDecoder(io.LimitReader(r, int64(n)))); err != nil {
		return nil, fmt.Errorf("has a damaged header: %w", err)
	}
	if err := h.checkVersion(); err != nil {
		return nil, err
	}
	return h, h.checkOffsets(size)
}

// decode takes one key at a time, because encoding/json would let a repeated one pass.
func (h *header) decode(d *json.Decoder) error {
	if token, err := d.Token(); token != json.Delim('{') {
		return cmp.Or(err, errors.New("it is no JSON object"))
	}
	for d.More() {
		token, err := d.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		switch {
		case h.tensors[name] != nil, name == metadataKey && h.metadata != nil:
			err = errors.New("it comes twice")
		case name == metadataKey:
			err = d.Decode(&h.metadata)
		default:
			e := &headerEntry{name: name}
			h.tensors[name] = e
			if err = d.Decode(e); err == nil {
				err = e.check()
			}
		}
		if err != nil {
			return fmt.Errorf("%.200q: %w", name, err)
		}
	}
	if _, err := d.Token(); err != nil {
		return err
	}
	return expectEnd(d)
}

// expectEnd fails unless only white space is left.
func expectEnd(d *json.Decoder) error {
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errors.New("more follows the JSON object"))
	}
	return nil
}

func (e *headerEntry) check() error {
	if e.DType == "" || e.Shape == nil || len(e.Offsets) != 2 || e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] {
		return errors.New("it needs a dtype, a shape and two ascending data_offsets")
	}
	if e.DType == "C64" {
		e.DType, e.Shape = dtypes[elem.Float32], append(e.Shape, 2)
	}
	room := math.MaxInt / elem.Float64.Size() // so that no product of some dimensions and a size overflows
	for _, dim := range e.Shape {
		if dim < 0 || dim > room {
			return fmt.Errorf("the shape %v is impossible", e.Shape)
		}
		room /= max(dim, 1)
	}
	e.typ = elem.Type(max(0, slices.Index(dtypes[:], e.DType)))
	if has := e.Offsets[1] - e.Offsets[0]; e.typ.Valid() && has != int64(product(e.Shape)*e.typ.Size()) {
		return fmt.Errorf("it has %d bytes for %s of shape %v", has, e.DType, e.Shape)
	}
	return nil
}

func (h *header) checkVersion() error {
	for key := range h.metadata {
		h.ours = h.ours || strings.HasPrefix(key, ourKeys)
	}
	if !h.ours {
		return nil
	}
	saved, _ := strconv.Atoi(h.metadata[versionKey])
	return checkVersion(saved)
}

func checkVersion(saved int) error {
	switch {
	case saved < 1:
		return fmt.Errorf("is damaged: it has no valid %s", versionKey)
	case saved > version:
		return fmt.Errorf("has version %d of the format, and this release of lbcomm reads up to version %d", saved, version)
	}
	return nil
}

func (h *header) checkOffsets(size int64) error {
	entries := make([]*headerEntry, 0, len(h.tensors))
	for _, e := range h.tensors {
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b *headerEntry) int {
		return cmp.Or(slices.Compare(a.Offsets, b.Offsets), cmp.Compare(a.name, b.name))
	})
	var end int64
	for _, e := range entries {
		if e.Offsets[0] != end {
			return fmt.Errorf("has a damaged header: %.200q begins at %d, and the tensors before it end at %d", e.name, e.Offsets[0], end)
		}
		end = e.Offsets[1]
	}
	switch has := size - h.length; {
	case has < end:
		return fmt.Errorf("is truncated: it has %d bytes of tensors, and its header describes %d", has, end)
	case has > end:
		return fmt.Errorf("is too long: it has %d bytes of tensors, and its header describes %d", has, end)
	}
	return nil
}

// describe completes a record that has its Name. Its errors are like those of parseHeader.
func (h *header) describe(r *record) error {
	e := h.tensors[r.Name]
	switch {
	case e == nil:
		return fmt.Errorf("has no %q", r.Name)
	case !e.typ.Valid():
		return fmt.Errorf("has %q as %.20q, which no matrix can hold", r.Name, e.DType)
	}
	r.Type, r.Shape, r.Schema, r.Offset = e.typ, e.Shape, h.metadata[schemaKey+r.Name], h.length+e.Offsets[0]
	if h.ours {
		sum, err := strconv.ParseUint(h.metadata[sumKey+r.Name], 16, 32)
		if err != nil {
			return fmt.Errorf("is damaged: %q has no valid checksum", r.Name)
		}
		r.Sum, r.Summed = checksum(sum), true
	}
	return nil
}
