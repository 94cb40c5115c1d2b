package nn

// Score sums up how a model did on some samples.
type Score struct {
	Samples, Correct int
	TotalLoss        float64
}

// Total adds scores up.
func Total(scores ...Score) (sum Score) {
	for _, s := range scores {
		sum = Score{sum.Samples + s.Samples, sum.Correct + s.Correct, sum.TotalLoss + s.TotalLoss}
	}
	return sum
}

// Loss returns the mean cross-entropy.
func (s Score) Loss() float64 { return s.TotalLoss / float64(s.Samples) }

// Accuracy returns the share of samples that were classified correctly.
func (s Score) Accuracy() float64 { return float64(s.Correct) / float64(s.Samples) }
