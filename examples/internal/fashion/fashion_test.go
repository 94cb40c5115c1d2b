package fashion

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	trainImages = "train-images-idx3-ubyte"
	trainLabels = "train-labels-idx1-ubyte"
	testImages  = "t10k-images-idx3-ubyte"
	testLabels  = "t10k-labels-idx1-ubyte"
)

// numbered returns n images, of which number i has the grey level i.
func numbered(n int) (s Set) {
	for i := range byte(n) {
		s.Images = append(s.Images, bytes.Repeat([]byte{i}, Pixels)...)
		s.Labels = append(s.Labels, i%Classes)
	}
	return s
}

func idx(items []byte, header ...uint32) (file []byte) {
	for _, word := range header {
		file = binary.BigEndian.AppendUint32(file, word)
	}
	return append(file, items...)
}

func zipped(t *testing.T, data []byte) []byte {
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	_, err := w.Write(data)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return file.Bytes()
}

var goodFiles = map[string][]byte{
	trainImages: idx(numbered(5).Images, 0x803, 5, Side, Side),
	trainLabels: idx(numbered(5).Labels, 0x801, 5),
	testImages:  idx(numbered(3).Images, 0x803, 3, Side, Side),
	testLabels:  idx(numbered(3).Labels, 0x801, 3),
}

func writeFolder(t *testing.T, files map[string][]byte) string {
	dir := t.TempDir()
	for name, data := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func TestSample(t *testing.T) {
	train, test, err := Load("")
	require.NoError(t, err)
	assert.Equal(t, 2300, train.Len())
	assert.Equal(t, 1000, test.Len())

	files, err := fs.ReadDir(sample, "sample")
	require.NoError(t, err)
	var size int64
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		size += info.Size()
	}
	assert.LessOrEqual(t, size, int64(1_500_000))
}

func TestSpellingsAndCompression(t *testing.T) {
	for _, rename := range [][2]string{{"", ""}, {"ubyte", "ubyte.gz"}, {"-idx", ".idx"}, {"-", "_"}, {"t10k", "test"}} {
		for _, zip := range []bool{false, true} {
			files := map[string][]byte{}
			for name, data := range goodFiles {
				if zip {
					data = zipped(t, data)
				}
				files[strings.ReplaceAll(name, rename[0], rename[1])] = data
			}
			train, test, err := Load(writeFolder(t, files))
			require.NoError(t, err, rename)
			assert.Equal(t, numbered(5), train)
			assert.Equal(t, numbered(3), test)
		}
	}
}

func TestBadFileIsNamed(t *testing.T) {
	good := goodFiles[trainImages]
	packed := zipped(t, good)
	badSum := slices.Clone(packed)
	badSum[len(badSum)-6]++
	for name, c := range map[string]struct {
		file string
		data []byte
		want string
	}{
		"missing":           {testLabels, nil, "no such file"},
		"empty":             {trainLabels, []byte{}, "truncated"},
		"half a header":     {trainImages, good[:10], "truncated"},
		"truncated":         {trainImages, good[:len(good)-1], "truncated: it holds 4 of 5 images"},
		"truncated gzip":    {trainImages, packed[:len(packed)/2], "truncated"},
		"no gzip trailer":   {trainImages, packed[:len(packed)-4], "truncated"},
		"bad checksum":      {trainImages, badSum, "checksum"},
		"too long":          {trainImages, append(slices.Clone(good), 0), "more than the 5 images"},
		"a web page":        {testImages, []byte("<!DOCTYPE html><html>"), "not an IDX file of images"},
		"labels for images": {trainImages, goodFiles[trainLabels], "holds labels; want images"},
		"images for labels": {trainLabels, good, "holds images; want labels"},
		"test for training": {trainLabels, goodFiles[testLabels], "holds 3 labels"},
		"absurd count":      {trainImages, idx(nil, 0x803, 1<<32-1, Side, Side), "declares 4294967295 images"},
		"no items":          {testLabels, idx(nil, 0x801, 0), "declares 0 labels"},
		"absurd shape":      {trainImages, idx(nil, 0x803, 5, 1<<31, 1<<31), "want [28 28]"},
		"unknown class":     {testLabels, idx([]byte{1, 10, 2}, 0x801, 3), "label 10"},
	} {
		t.Run(name, func(t *testing.T) {
			files := maps.Clone(goodFiles)
			if files[c.file] = c.data; c.data == nil {
				delete(files, c.file)
			}
			dir := writeFolder(t, files)
			_, _, err := Load(dir)
			assert.ErrorContains(t, err, filepath.Join(dir, c.file))
			assert.ErrorContains(t, err, c.want)
		})
	}
}

func TestBadFolderIsNamed(t *testing.T) {
	dir := writeFolder(t, goodFiles)
	for _, path := range []string{filepath.Join(dir, "absent"), filepath.Join(dir, trainImages)} {
		_, _, err := Load(path)
		assert.ErrorContains(t, err, path)
	}
}

func TestPartsCoverTheSet(t *testing.T) {
	s := numbered(7)
	for _, n := range []int{1, 3, 9} {
		var joined []byte
		for i := range n {
			joined = append(joined, s.Part(i, n).Images...)
		}
		assert.Equal(t, s.Images, joined)
	}
}

func TestRanksShareEachPass(t *testing.T) {
	const steps, size, ranks, passes = 5, 2, 3, 3
	seen := map[byte]int{}
	for rank := range ranks {
		for _, batch := range numbered(10).Batches(steps, size, rank, ranks) {
			require.Equal(t, size, batch.Len())
			for i, label := range batch.Labels {
				assert.Equal(t, label, batch.Images[i*Pixels])
				seen[label]++
			}
		}
	}
	for label := range byte(10) {
		assert.Equal(t, passes, seen[label])
	}
}
