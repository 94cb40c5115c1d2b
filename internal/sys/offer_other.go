//go:build !linux

package sys

// An Offer offers nothing on this system.
type Offer struct{ _ int }

// NewOffer returns the empty Offer.
func NewOffer(int) Offer { return Offer{} }

// Withdraw does nothing.
func (Offer) Withdraw() {}

// Accept returns nil.
func (Offer) Accept(int) []byte { return nil }
