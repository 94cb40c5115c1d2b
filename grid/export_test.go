package grid

var DefaultHeight = defaultHeight
