package fakegpu

import (
	"errors"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// Posed is a driver whose first GPU poses as eight, so that one card can run the routes
// between the GPUs of a node.
type Posed struct {
	driver.Driver
	NoPeerAccess bool
}

// Count is part of driver.Driver.
func (p Posed) Count() (int, error) {
	n, err := p.Driver.Count()
	return 8 * min(n, 1), err
}

// Open is part of driver.Driver.
func (p Posed) Open(ordinal int) (driver.Context, error) {
	c, err := p.Driver.Open(0)
	return posedContext{c, ordinal, p.NoPeerAccess}, err
}

type posedContext struct {
	driver.Context
	ordinal      int
	noPeerAccess bool
}

func (c posedContext) UUID() uuid.UUID { return uuid.UUID{0: 3, 1: byte(c.ordinal)} }

func (c posedContext) CheckPeer(uuid.UUID) error {
	if c.noPeerAccess {
		return errors.New("no peer access")
	}
	return nil
}

// EnablePeer has nothing to do, since the memory is on the same card.
func (posedContext) EnablePeer(uuid.UUID) error { return nil }
