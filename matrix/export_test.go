package matrix

// Layouts lists every valid layout.
var Layouts = []Layout{
	{Star, Star}, {MC, Star}, {Star, MC}, {MR, Star}, {Star, MR}, {MC, MR}, {MR, MC},
	{VC, Star}, {Star, VC}, {VR, Star}, {Star, VR}, {Circ, Circ},
}

// SetSizes lets small matrices take several rounds and panels, until restore is called.
func SetSizes(round, panel int) (restore func()) {
	host, device := hostSizes, deviceSizes
	hostSizes, deviceSizes = sizes{round, panel}, sizes{round, panel}
	return func() { hostSizes, deviceSizes = host, device }
}
