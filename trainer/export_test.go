package trainer

import "time"

// SetCloseGrace shortens the grace period of a Synchronizer on a device.
func SetCloseGrace(s *Synchronizer[float32], grace time.Duration) {
	s.reducer.(*deviceReducer).last.grace = grace
}
