package nn

// Conv describes a convolution with a square window, over images that are padded
// with Window/2 zeros on every side.
type Conv struct{ Window, Stride, Channels int }

// volume is the shape of a square image, which is stored by rows, with each pixel's channels together.
type volume struct{ side, channels int }

func (v volume) len() int { return v.side * v.side * v.channels }

// patches turns a convolution into a matrix product. It unfolds each image into a row for
// each position of the window, which holds the pixels under it, and leaves room for a one.
type patches struct {
	image     volume
	side      int // of the square of positions
	patchSize int
	runs      []run // the same for all images
}

// A run is the part of one line of the window that lies inside the image.
type run struct{ inImage, inRows, len int }

func newPatches(image volume, window, stride, padding int) *patches {
	p := &patches{image: image, side: (image.side+2*padding-window)/stride + 1, patchSize: window * window * image.channels}
	for position := range p.positions() {
		top, left := position/p.side*stride-padding, position%p.side*stride-padding
		first, end := max(left, 0), min(left+window, image.side)
		for y := max(top, 0); y < min(top+window, image.side); y++ {
			p.runs = append(p.runs, run{
				inImage: (y*image.side + first) * image.channels,
				inRows:  position*(p.patchSize+1) + ((y-top)*window+first-left)*image.channels,
				len:     (end - first) * image.channels,
			})
		}
	}
	return p
}

func (p *patches) positions() int { return p.side * p.side }

// unfold copies the images, one in each row, to their patches. It leaves the padding and the ones as they are.
func (p *patches) unfold(rows, images *Matrix) {
	p.forEachImage(rows, images, func(rows, image []float32) {
		for _, r := range p.runs {
			copy(rows[r.inRows:][:r.len], image[r.inImage:])
		}
	})
}

// fold carries errors back through unfold: a pixel gets the sum over the patches that it is in.
func (p *patches) fold(images, rows *Matrix) {
	p.forEachImage(rows, images, func(rows, image []float32) {
		clear(image)
		for _, r := range p.runs {
			sums := image[r.inImage:][:r.len]
			for i, v := range rows[r.inRows:][:r.len] {
				sums[i] += v
			}
		}
	})
}

func (p *patches) forEachImage(rows, images *Matrix, f func(rows, image []float32)) {
	samples, imageLen := images.Dims()
	rowsLen := p.positions() * (p.patchSize + 1)
	for i := range samples {
		f(flat(rows)[i*rowsLen:][:rowsLen], flat(images)[i*imageLen:][:imageLen])
	}
}
