package checkpoint

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// A tensorFile is a safetensors file that is being written.
type tensorFile struct {
	fsys   fileSystem
	path   string
	tasks  []*task
	header []byte

	file     file
	buffered *bufio.Writer // joins the writes of small tensors
	finished bool
}

// A fileSummary is what the index needs to know of a file.
type fileSummary struct {
	Name      string
	HeaderSum checksum
}

// createTensorFile begins a file for the tensors of tasks, whose elements must follow in order.
func createTensorFile(fsys fileSystem, path string, tasks []*task) (*tensorFile, error) {
	const usualEntry = 192 // bytes of header for a tensor
	header, err := encodeHeader(make([]byte, 0, len(tasks)*usualEntry), tasks)
	if err != nil {
		return nil, err
	}
	f := &tensorFile{fsys: fsys, path: path, tasks: tasks, header: header}
	f.file, err = fsys.OpenFile(path, os.O_CREATE|os.O_EXCL)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, invalid("%v; all ranks must see the same directory", err)
	}
	if err != nil {
		return nil, err
	}
	f.buffered = bufio.NewWriterSize(f.file, 64<<10)
	if err := f.append(header); err != nil {
		f.discardUnlessFinished()
		return nil, err
	}
	return f, nil
}

func (f *tensorFile) append(data []byte) error {
	_, err := f.buffered.Write(data)
	return err
}

// finish writes the header again, now with the checksums, and waits for the disk.
func (f *tensorFile) finish() (fileSummary, error) {
	summary := fileSummary{Name: filepath.Base(f.path)}
	header, err := encodeHeader(f.header, f.tasks)
	if err == nil {
		err = f.buffered.Flush()
	}
	if err == nil {
		_, err = f.file.WriteAt(header, 0)
	}
	if err == nil {
		err = f.file.Sync()
	}
	if err == nil {
		err = f.file.Close()
	}
	f.finished = err == nil
	summary.HeaderSum.add(header)
	return summary, err
}

// discardUnlessFinished gives the space back at once, in case the disk is full. A finished file
// is the root's to remove, since only the root knows whether it has committed.
func (f *tensorFile) discardUnlessFinished() {
	if !f.finished {
		_, _ = f.file.Close(), f.fsys.Remove(f.path) // the failure that led here says more
	}
}
