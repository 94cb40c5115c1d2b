package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
)

// The names that Hugging Face gives to the index, and to a file that needs none.
const (
	indexName  = "model.safetensors.index.json"
	singleName = "model.safetensors"
)

// An index says which file has each tensor.
type index struct {
	Metadata  indexMetadata     `json:"metadata"`
	WeightMap map[string]string `json:"weight_map"`
}

type indexMetadata struct {
	// TotalSize is the bytes in all tensors. Load does not use it, and takes whatever others write.
	TotalSize any  `json:"total_size"`
	Version   *int `json:"lbcomm.version"`
	// Headers has the checksum of each file's header, which has those of its tensors.
	Headers map[string]string `json:"lbcomm.header_crc32c"`
}

func newIndex(plan schedule, files []fileSummary) *index {
	x := &index{indexMetadata{Version: new(version), Headers: map[string]string{}}, map[string]string{}}
	total := 0
	for _, tasks := range plan {
		for _, t := range tasks {
			x.WeightMap[t.Name] = t.File
			total += t.bytes()
		}
	}
	x.Metadata.TotalSize = total
	for _, f := range files {
		x.Metadata.Headers[f.Name] = f.HeaderSum.hex()
	}
	return x
}

func (x *index) encode() ([]byte, error) {
	data, err := json.MarshalIndent(x, "", "  ")
	if len(data) >= maxJSON {
		return nil, invalid("the names of %d tensors need an index of %d bytes, and the limit is %d", len(x.WeightMap), len(data), maxJSON)
	}
	return append(data, '\n'), err
}

// parseIndex reads an index of the given size. Its errors complete a sentence that begins with
// the name of the file.
func parseIndex(r io.Reader, size int64) (*index, error) {
	if size > maxJSON {
		return nil, fmt.Errorf("is too large for an index: it has %d bytes, and the limit is %d", size, maxJSON)
	}
	x := new(index)
	d := json.NewDecoder(io.LimitReader(r, size))
	err := d.Decode(x)
	if err == nil {
		err = expectEnd(d)
	}
	if saved := x.Metadata.Version; saved != nil { // first, since a later version may not decode
		if err := checkVersion(*saved); err != nil {
			return nil, err
		}
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("is truncated: its JSON is unfinished after %d bytes", size)
	case err != nil:
		return nil, fmt.Errorf("is damaged: %w", err)
	case x.WeightMap == nil:
		return nil, errors.New("is damaged: it has no weight_map")
	}
	for _, file := range x.files() {
		if !filepath.IsLocal(file) {
			return nil, fmt.Errorf("names the file %.200q, which is outside its directory", file)
		}
	}
	return x, nil
}

// files returns the names of the files, sorted.
func (x *index) files() []string {
	set := map[string]bool{}
	for _, file := range x.WeightMap {
		set[file] = true
	}
	return slices.Sorted(maps.Keys(set))
}
