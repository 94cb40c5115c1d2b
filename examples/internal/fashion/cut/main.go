// Cut writes the sample that package fashion embeds: the first images of the
// full training and test sets, as gzipped IDX files.
//
//	go run ./examples/internal/fashion/cut FULL_DIR examples/internal/fashion/sample
package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
)

// As many as fit in 1.5 MB.
const trainImages, testImages = 2300, 1000

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: cut FULL_DIR SAMPLE_DIR")
	}
	train, test, err := fashion.Load(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	err = errors.Join(
		writeSet(filepath.Join(os.Args[2], "train"), train.Slice(0, min(trainImages, train.Len()))),
		writeSet(filepath.Join(os.Args[2], "t10k"), test.Slice(0, min(testImages, test.Len()))))
	if err != nil {
		log.Fatal(err)
	}
}

func writeSet(prefix string, s fashion.Set) error {
	n := uint32(s.Len())
	return errors.Join(
		writeIDX(prefix+"-images-idx3-ubyte.gz", s.Images, 0x803, n, fashion.Side, fashion.Side),
		writeIDX(prefix+"-labels-idx1-ubyte.gz", s.Labels, 0x801, n))
}

func writeIDX(path string, items []byte, header ...uint32) error {
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	err := errors.Join(binary.Write(w, binary.BigEndian, header), binary.Write(w, binary.BigEndian, items), w.Close())
	if err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o644)
}
