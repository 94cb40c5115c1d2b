package nn

// Conv describes a convolution with a square window, over images that are padded
// with Window/2 zeros on every side.
type Conv struct{ Window, Stride, Channels int }

// Volume is the shape of a square image, which is stored by rows, with each pixel's channels together.
type Volume struct{ Side, Channels int }

func (v Volume) len() int { return v.Side * v.Side * v.Channels }

// Patches turns a convolution into a matrix product. An image unfolds into a row for each
// position of the window, which holds the pixels under it, and leaves room for a one.
type Patches struct {
	Image                   Volume
	Window, Stride, Padding int
	Side                    int // of the square of positions

	patchSize int
	runs      []run // the same for all images
}

// A run is the part of one line of the window that lies inside the image.
type run struct{ inImage, inRows, len int }

func newPatches(image Volume, window, stride, padding int) *Patches {
	p := &Patches{
		Image: image, Window: window, Stride: stride, Padding: padding,
		Side: (image.Side+2*padding-window)/stride + 1, patchSize: window * window * image.Channels,
	}
	for position := range p.positions() {
		top, left := position/p.Side*stride-padding, position%p.Side*stride-padding
		first, end := max(left, 0), min(left+window, image.Side)
		for y := max(top, 0); y < min(top+window, image.Side); y++ {
			p.runs = append(p.runs, run{
				inImage: (y*image.Side + first) * image.Channels,
				inRows:  position*(p.patchSize+1) + ((y-top)*window+first-left)*image.Channels,
				len:     (end - first) * image.Channels,
			})
		}
	}
	return p
}

func (p *Patches) positions() int { return p.Side * p.Side }

func (*host) Unfold(rows, images *Matrix, p *Patches) error {
	p.forEachImage(rows, images, func(rows, image []float32) {
		for _, r := range p.runs {
			copy(rows[r.inRows:][:r.len], image[r.inImage:])
		}
	})
	return nil
}

func (*host) Fold(images, rows *Matrix, p *Patches) error {
	p.forEachImage(rows, images, func(rows, image []float32) {
		clear(image)
		for _, r := range p.runs {
			sums := image[r.inImage:][:r.len]
			for i, v := range rows[r.inRows:][:r.len] {
				sums[i] += v
			}
		}
	})
	return nil
}

func (p *Patches) forEachImage(rows, images *Matrix, f func(rows, image []float32)) {
	samples, imageLen := images.Dims()
	rowsLen := p.positions() * (p.patchSize + 1)
	for i := range samples {
		f(flat(rows)[i*rowsLen:][:rowsLen], flat(images)[i*imageLen:][:imageLen])
	}
}
