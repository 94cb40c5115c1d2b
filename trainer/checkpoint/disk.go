package checkpoint

import (
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"

	"github.com/lbcomm/lbcomm/internal/sys"
)

// A fileSystem has every operation by which Save changes a directory, so that tests can
// fail each of them, and look at the directory between any two.
type fileSystem interface {
	Mkdir(path string) error
	// OpenFile opens a file for writing, with further flags of os.OpenFile.
	OpenFile(path string, flag int) (file, error)
	Rename(from, to string) error
	Remove(path string) error
	// SyncDir makes the names in a directory durable.
	SyncDir(path string) error
}

type file interface {
	io.WriteCloser
	io.WriterAt
	Sync() error
}

// disk is the real fileSystem.
type disk struct{}

func (disk) Mkdir(path string) error      { return os.Mkdir(path, 0o777) }
func (disk) Rename(from, to string) error { return os.Rename(from, to) }
func (disk) Remove(path string) error     { return os.Remove(path) }

func (disk) OpenFile(path string, flag int) (file, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|flag, 0o666)
	if err != nil {
		return nil, err
	}
	return &diskFile{File: f}, nil
}

// A diskFile keeps the disk busy while it is written, so that little is left for Sync.
type diskFile struct {
	*os.File
	dirty int // the bytes written since writeback was last started
}

const writebackBytes = 8 << 20

func (f *diskFile) Write(data []byte) (int, error) {
	n, err := f.File.Write(data)
	f.dirty += n
	if f.dirty >= writebackBytes {
		sys.StartWriteback(f.File)
		f.dirty = 0
	}
	return n, err
}

// SyncDir passes where there is no such thing: on Windows, and on some network file systems.
func (disk) SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
