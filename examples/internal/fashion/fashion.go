// Package fashion loads Fashion-MNIST: photographs of clothes in ten classes,
// 28×28 grey pixels each, by Han Xiao, Kashif Rasul and Roland Vollgraf of
// Zalando Research. The folder sample holds a small part of it, and its licence.
package fashion

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
)

// The shape of the data.
const (
	Side    = 28
	Pixels  = Side * Side
	Classes = 10
)

//go:embed sample/*.gz
var sample embed.FS

// Set is a sequence of labelled images.
type Set struct {
	Images []byte // Pixels bytes each, row by row; 0 is the background
	Labels []byte
}

// Load reads the four IDX files in dir, gzipped or not. With an empty dir it
// returns the embedded sample.
func Load(dir string) (train, test Set, err error) {
	from := folder{os.DirFS(dir), dir}
	if dir == "" {
		if from.files, err = fs.Sub(sample, "sample"); err != nil {
			return Set{}, Set{}, err
		}
	} else if info, err := os.Stat(dir); err != nil {
		return Set{}, Set{}, err
	} else if !info.IsDir() {
		return Set{}, Set{}, fmt.Errorf("%s is a file; want the folder that holds the four IDX files", dir)
	}
	if train, err = from.readSet("train"); err != nil {
		return Set{}, Set{}, err
	}
	if test, err = from.readSet("t10k", "test"); err != nil {
		return Set{}, Set{}, err
	}
	return train, test, nil
}

// Len returns the number of images.
func (s Set) Len() int { return len(s.Labels) }

// Slice returns images i to j−1, sharing memory with s.
func (s Set) Slice(i, j int) Set { return Set{s.Images[i*Pixels : j*Pixels], s.Labels[i:j]} }

// Part cuts s into n runs whose lengths differ by one at most, and returns run i.
func (s Set) Part(i, n int) Set { return s.Slice(i*s.Len()/n, (i+1)*s.Len()/n) }

// Pick returns a copy of the images with the given indices.
func (s Set) Pick(indices []int) Set {
	picked := Set{make([]byte, 0, len(indices)*Pixels), make([]byte, 0, len(indices))}
	for _, i := range indices {
		picked.Images = append(picked.Images, s.Slice(i, i+1).Images...)
		picked.Labels = append(picked.Labels, s.Labels[i])
	}
	return picked
}
