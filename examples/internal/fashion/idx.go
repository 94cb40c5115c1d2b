package fashion

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// maxItems keeps a damaged header from costing more than a gigabyte.
const maxItems = 1_000_000

// An IDX file starts with a magic number, the number of items and the shape of
// one, all as big-endian uint32. The items follow, here as bytes.
type format struct {
	name  string
	magic uint32 // ends in the number of dimensions
	shape []uint32
	bytes int // of one item
}

var (
	images = format{"images", 0x803, []uint32{Side, Side}, Pixels}
	labels = format{"labels", 0x801, nil, 1}
)

// folder is a place to read from, and its name in messages.
type folder struct {
	files fs.FS
	name  string
}

// readSet reads the images and labels whose file names start with one of parts.
func (d folder) readSet(parts ...string) (Set, error) {
	pixels, imagePath, err := d.read(parts, images)
	if err != nil {
		return Set{}, err
	}
	classes, labelPath, err := d.read(parts, labels)
	if err != nil {
		return Set{}, err
	}
	if n := len(pixels) / Pixels; n != len(classes) {
		return Set{}, fmt.Errorf("%s holds %d images, but %s holds %d labels", imagePath, n, labelPath, len(classes))
	}
	if class := slices.Max(classes); class >= Classes {
		return Set{}, fmt.Errorf("%s: holds the label %d; want 0 to %d", labelPath, class, Classes-1)
	}
	return Set{pixels, classes}, nil
}

// read returns the items and the path of the first file that has a usual name.
func (d folder) read(parts []string, f format) (items []byte, path string, err error) {
	names := f.fileNames(parts)
	for _, name := range names {
		path = filepath.Join(d.name, name)
		info, err := fs.Stat(d.files, name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
			continue
		}
		file, err := d.files.Open(name)
		if err == nil {
			items, err = f.decode(file)
			file.Close()
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the file is truncated")
		}
		if err != nil {
			return nil, "", fmt.Errorf("%s: %w", path, err)
		}
		return items, path, nil
	}
	return nil, "", fmt.Errorf("%s: no such file, with or without .gz", filepath.Join(d.name, names[0]))
}

// fileNames lists the spellings that downloads and unpackers leave behind.
func (f format) fileNames(parts []string) (names []string) {
	for _, part := range parts {
		name := fmt.Sprintf("%s-%s-idx%d-ubyte", part, f.name, len(f.shape)+1)
		for _, name := range []string{name, strings.Replace(name, "-idx", ".idx", 1), strings.ReplaceAll(name, "-", "_")} {
			names = append(names, name, name+".gz")
		}
	}
	return names
}

// decode goes by content, not by name: browsers unpack files and keep the .gz.
func (f format) decode(file io.Reader) ([]byte, error) {
	buffered := bufio.NewReader(file)
	var r io.Reader = buffered
	if start, _ := buffered.Peek(2); string(start) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		r = unzipped
	}
	count, err := f.readHeader(r)
	if err != nil {
		return nil, err
	}
	// Asking for a byte too many finds trailing data, and makes gzip check its sum.
	size := count * f.bytes
	items := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	switch n, err := items.ReadFrom(io.LimitReader(r, int64(size)+1)); {
	case err != nil:
		return nil, err
	case n < int64(size):
		return nil, fmt.Errorf("the file is truncated: it holds %d of %d %s", int(n)/f.bytes, count, f.name)
	case n > int64(size):
		return nil, fmt.Errorf("holds more than the %d %s that its header declares", count, f.name)
	}
	return items.Bytes(), nil
}

func (f format) readHeader(r io.Reader) (count int, err error) {
	var header struct{ Magic, Count uint32 }
	if err := binary.Read(r, binary.BigEndian, &header); err != nil {
		return 0, err
	}
	if header.Magic != f.magic {
		for _, other := range []format{images, labels} {
			if header.Magic == other.magic {
				return 0, fmt.Errorf("holds %s; want %s", other.name, f.name)
			}
		}
		return 0, fmt.Errorf("not an IDX file of %s: it starts with %#08x; want %#08x", f.name, header.Magic, f.magic)
	}
	if header.Count == 0 || header.Count > maxItems {
		return 0, fmt.Errorf("declares %d %s; want 1 to %d", header.Count, f.name, maxItems)
	}
	shape := make([]uint32, len(f.shape))
	if err := binary.Read(r, binary.BigEndian, shape); err != nil {
		return 0, err
	}
	if !slices.Equal(shape, f.shape) {
		return 0, fmt.Errorf("declares %s of shape %v; want %v", f.name, shape, f.shape)
	}
	return int(header.Count), nil
}
