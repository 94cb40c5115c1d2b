package checkpoint

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// handMade returns a safetensors file with so many zero bytes after its header.
func handMade(header string, n int) []byte {
	file := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	return append(append(file, header...), make([]byte, n)...)
}

const oneTensor = `{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}`

func (r *rank) write(path string, data []byte) {
	r.alone(func() {
		require.NoError(r, os.MkdirAll(filepath.Dir(path), 0o777))
		require.NoError(r, os.WriteFile(path, data, 0o666))
	})
}

var badFiles = []struct {
	file  []byte
	words string
}{
	{nil, "is truncated"},
	{handMade(oneTensor, 8)[:20], "is truncated"},
	{handMade(oneTensor, 7), "is truncated: it has 7 bytes of tensors"},
	{handMade(oneTensor, 9), "is too long"},
	{[]byte("version https://git-lfs.github.com/spec/v1\n"), `is no safetensors file, or is damaged: it begins with "version "`},
	{bytes.Repeat([]byte{0xff}, 9), "18446744073709551615"},
	{make([]byte, 64), "damaged header"},
	{handMade(`[]`, 0), "no JSON object"},
	{handMade(oneTensor[:len(oneTensor)-1], 8), "damaged header"},
	{handMade(oneTensor+"{}", 8), "more follows"},
	{handMade(`{"w":null}`, 0), "needs a dtype"},
	{handMade(`{"w":{"dtype":"F32","shape":[2],"data_offsets":[8,0]}}`, 8), "ascending"},
	{handMade(`{"w":{"dtype":"F32","shape":[2],"data_offsets":[4,12]}}`, 12), `"w" begins at 4`},
	{handMade(`{"w":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}}`, 8), "8 bytes for F32 of shape [3]"},
	{handMade(`{"w":{"dtype":"F32","shape":[-1,-2],"data_offsets":[0,8]}}`, 8), "impossible"},
	{handMade(`{"w":{"dtype":"F32","shape":[0,4294967296,4294967296],"data_offsets":[0,0]}}`, 0), "impossible"},
	{handMade(`{"w":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]}}`, 2), `"F8_E4M3", which no matrix can hold`},
	{handMade(`{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},`+oneTensor[1:], 8), "comes twice"},
	{handMade(`{"v":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},`+oneTensor[1:], 8), `"w" begins at 0`},
	{handMade(`{"__metadata__":{"lbcomm.version":"2"},`+oneTensor[1:], 8), "version 2 of the format"},
	{handMade(`{"__metadata__":{"lbcomm.version":"1"},`+oneTensor[1:], 8), "no valid checksum"},
}

func TestBadFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weights.safetensors")
	onRanks(t, 2, func(r *rank) {
		for _, bad := range badFiles {
			r.write(path, bad.file)
			r.refused(r.load(path, State{"w": dense(1, 2, 1)}), engine.ErrInvalid, path, bad.words)
		}
		r.write(path, handMade(`{"__metadata__":null,"v":{"dtype":"F4","shape":[2],"data_offsets":[8,9]},`+oneTensor[1:]+"  ", 9))
		w := dense(1, 2, 1)
		require.NoError(r, r.load(path, State{"w": w}), "a tensor that is not wanted may be of any type")
		assert.Zero(r, w.At(0, 1))
	})
}

var badIndexes = [][2]string{
	{``, "is truncated"},
	{`{"weight_map":{"w":"a.safet`, "is truncated"},
	{`{"weight_map":{"w":1}}`, "is damaged"},
	{`{"weight_map":{}} x`, "is damaged"},
	{`{"metadata":{}}`, "no weight_map"},
	{`{"weight_map":{"w":"../outside.safetensors"}}`, `"../outside.safetensors", which is outside`},
	{`{"weight_map":{"w":"a.safetensors","v":"sub/../../outside.safetensors"}}`, "outside its directory"},
	{`{"weight_map":{"w":"/outside.safetensors"}}`, "outside its directory"},
	{`{"weight_map":{"w":""}}`, "outside its directory"},
	{`{"weight_map":{"w":"."}}`, "not a regular file"},
	{`{"weight_map":{"w":"lost.safetensors"}}`, "lost.safetensors is missing"},
	{`{"weight_map":{"v":"a.safetensors"}}`, `has no "w"`},
	{`{"metadata":{"lbcomm.version":2},"weight_map":[]}`, "version 2 of the format"},
	{`{"metadata":{"lbcomm.version":1},"weight_map":{"w":"a.safetensors"}}`, "has been replaced"},
}

func TestBadIndexes(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "checkpoint")
	onRanks(t, 2, func(r *rank) {
		r.write(filepath.Join(dir, "a.safetensors"), handMade(oneTensor, 8))
		r.write(filepath.Join(dir, "..", "outside.safetensors"), handMade(oneTensor, 8))
		index, s := filepath.Join(dir, indexName), State{"w": dense(1, 2, 1)}
		for _, bad := range badIndexes {
			r.write(index, []byte(bad[0]))
			r.refused(r.load(dir, s), engine.ErrInvalid, dir, bad[1])
		}
		r.write(index, []byte(`{"metadata":{"total_size":8e0,"more":[]},"weight_map":{"w":"./a.safetensors"}}`))
		require.NoError(r, r.load(dir, s))
		r.alone(func() { require.NoError(r, os.Truncate(index, maxJSON+1)) })
		r.refused(r.load(dir, s), engine.ErrInvalid, index, "too large")
	})
}

func TestOnlyAnAbsentCheckpointDoesNotExist(t *testing.T) {
	base := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		s := State{"w": dense(1, 2, 1), "v": dense(1, 2, 1)}
		r.write(filepath.Join(base, "adapter.safetensors"), handMade(oneTensor, 8))
		for _, name := range []string{".", "none", "none/either", "none.safetensors"} {
			r.refused(r.load(filepath.Join(base, name), s), os.ErrNotExist, "no checkpoint", base)
		}

		dir := filepath.Join(base, "ours")
		for i := range 3 {
			require.NoError(r, r.save(dir, s))
			names := fileNames(r, dir)
			require.Len(r, names, 3)
			r.alone(func() { require.NoError(r, os.Remove(filepath.Join(dir, names[i]))) })
			r.refused(r.load(dir, s), engine.ErrInvalid, names[i]+" is missing")
		}
		r.write(filepath.Join(base, "theirs", "model-00001-of-00002.safetensors"), handMade(oneTensor, 8))
		r.refused(r.load(filepath.Join(base, "theirs"), s), engine.ErrInvalid, indexName+" is missing")
	})
}

func TestLinkThatLeadsNowhere(t *testing.T) {
	for _, link := range []string{"", indexName, singleName} {
		dir := filepath.Join(t.TempDir(), "checkpoint")
		path := filepath.Join(dir, link)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
		if err := os.Symlink("nowhere", path); err != nil {
			t.Skip("needs symbolic links:", err)
		}
		onRanks(t, 1, func(r *rank) {
			r.refused(r.load(dir, nil), engine.ErrInvalid, path)
			if link == "" {
				r.refused(r.load(filepath.Join(dir, "behind"), nil), engine.ErrInvalid, path)
			}
		})
	}
}

// A changed bit in a tensor file is always noticed. One in the index is, unless it does no harm.
func TestEveryByteIsChecked(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		g := r.grid(0)
		require.NoError(r, r.save(dir, State{"w": r.dist(g, 20, 10, byCols, 1), "text": new("abc")}))
		random, step := rand.New(rand.NewPCG(1, 1)), testkit.Cases([]int{7}, 1)
		for _, name := range fileNames(r, dir) {
			path := filepath.Join(dir, name)
			sound, err := os.ReadFile(path)
			require.NoError(r, err)
			for i := 0; i < len(sound); i += step[len(step)-1] {
				damaged := bytes.Clone(sound)
				damaged[i] ^= 1 << random.IntN(8)
				r.overwrite(path, damaged)
				w, text := r.dist(g, 20, 10, byRows, 0), "unchanged"
				err := r.load(dir, State{"w": w, "text": &text})
				if name == indexName && err == nil {
					assert.Equal(r, r.dist(g, 20, 10, byRows, 1).Local(), w.Local())
					assert.Equal(r, "abc", text)
					continue
				}
				require.Error(r, err, "byte %d of %s", i, name)
				assert.NotErrorIs(r, err, os.ErrNotExist)
				assert.Equal(r, "unchanged", text)
				if name != indexName {
					r.refused(err, engine.ErrInvalid, name)
				}
			}
			r.overwrite(path, sound)
		}
	})
}

// overwrite does not truncate, after which some file systems wait for the disk.
func (r *rank) overwrite(path string, data []byte) {
	r.alone(func() { require.NoError(r, (&transaction{fsys: unsynced{}}).writeFile(path, 0, data)) })
}

func TestOneFileOfACheckpoint(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 1, func(r *rank) {
		require.NoError(r, r.save(dir, State{"w": dense(3, 3, 1)}))
		path, w := filepath.Join(dir, fileNames(r, dir)[0]), dense(3, 3, 0)
		require.NoError(r, r.load(path, State{"w": w}))
		assert.Equal(r, dense(3, 3, 1), w)

		data, err := os.ReadFile(path)
		require.NoError(r, err)
		data[len(data)-1]++
		r.overwrite(path, data)
		r.refused(r.load(path, State{"w": w}), engine.ErrInvalid, path, `the checksum of "w"`)
	})
}

// Goroutines share the reading of a matrix that one rank alone wants, here under two names as with tied weights.
func TestUnsharedMatrixIsChecked(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 1, func(r *rank) {
		want, got := dense(7, 9, 1), dense(7, 9, 0)
		require.NoError(r, r.save(dir, State{"v": want, "w": want}))
		require.NoError(r, r.load(dir, State{"v": got, "w": got}))
		assert.Equal(r, want, got)

		path := filepath.Join(dir, fileNames(r, dir)[0])
		sound, err := os.ReadFile(path)
		require.NoError(r, err)
		for i := len(sound) - 7*9*4; i < len(sound); i += smallChunk - 1 {
			damaged := bytes.Clone(sound)
			damaged[i]++
			r.overwrite(path, damaged)
			r.refused(r.load(dir, State{"w": got}), engine.ErrInvalid, `the checksum of "w"`)
		}
	})
}

func TestChecksumsOfPiecesCombine(t *testing.T) {
	data := make([]byte, 100_003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, cut := range []int{0, 1, 8, 4097, len(data)} {
		var head, tail checksum
		head.add(data[:cut])
		tail.add(data[cut:])
		assert.EqualValues(t, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)), head.followedBy(len(data)-cut)^tail.followedBy(0), "cut at %d", cut)
	}
}

func FuzzHeader(f *testing.F) {
	f.Add(handMade(oneTensor, 8))
	f.Add(handMade(`{"__metadata__":{"lbcomm.version":"1","lbcomm.crc32c.z":"0"},"z":{"dtype":"C64","shape":[],"data_offsets":[0,8]}}`, 8))
	for _, bad := range badFiles {
		f.Add(bad.file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		h, err := parseHeader(bytes.NewReader(file), int64(len(file)))
		if err != nil {
			return
		}
		require.EqualValues(t, crc32.Checksum(file[:h.length], crc32.MakeTable(crc32.Castagnoli)), h.sum)
		for name := range h.tensors {
			r := record{description: description{Name: name}}
			if h.describe(&r) == nil {
				require.GreaterOrEqual(t, r.Offset, h.length)
				require.GreaterOrEqual(t, r.bytes(), 0)
				require.LessOrEqual(t, r.Offset+int64(r.bytes()), int64(len(file)))
			}
		}
	})
}

func FuzzIndex(f *testing.F) {
	f.Add(`{"metadata":{"total_size":8},"weight_map":{"w":"sub/a.safetensors"}}`)
	for _, bad := range badIndexes {
		f.Add(bad[0])
	}
	f.Fuzz(func(t *testing.T, text string) {
		x, err := parseIndex(strings.NewReader(text), int64(len(text)))
		if err != nil {
			return
		}
		for _, file := range x.WeightMap {
			require.True(t, strings.HasPrefix(filepath.Join("a", "b", file, "c"), fmt.Sprintf("a%cb%[1]c", filepath.Separator)), file)
		}
	})
}
