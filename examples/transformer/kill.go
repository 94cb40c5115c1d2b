package main

// This file only stages the death that -kill asks for. A real job needs none of it.

import (
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/lbcomm/lbcomm/lbcomm"
)

// fatalStep returns after how many more steps -kill ends this process, or -1 if it does not.
// That is in the first half of the run, so that steps remain for the healed job.
func (s *session[F]) fatalStep(m *lbcomm.Manager) int {
	left := s.steps - s.optimizer.Steps()
	if s.kill == nil || *s.kill != m.World().Rank() || m.Replaced() != nil || left < 2 {
		return -1
	}
	return 1 + rand.IntN(left/2)
}

// dieWithin kills this process at a random moment, with no chance to say goodbye to its peers.
func dieWithin(d time.Duration, rank int) {
	time.AfterFunc(rand.N(d+1), func() {
		fmt.Printf("rank %d kills itself at %s\n", rank, clock())
		self, err := os.FindProcess(os.Getpid())
		if err == nil {
			err = self.Kill()
		}
		if err != nil {
			panic(err)
		}
	})
}

func clock() string { return time.Now().Format("15:04:05.000") }
