package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// state is this rank's part of all that training changes. The optimizer counts the steps.
func (s *session[F]) state() checkpoint.State {
	state := checkpoint.State{"optimizer": s.optimizer}
	for _, p := range s.model.params {
		state[p.Name] = p.Value
	}
	return state
}

// configState says which model a checkpoint is of. Loading alone would not notice other
// heads, other characters, or layers that are left over.
func configState(s *size, characters *int) checkpoint.State {
	return checkpoint.State{"layers": &s.layers, "width": &s.width, "heads": &s.heads, "context": &s.context, "characters": characters}
}

func (s *session[F]) save(ctx context.Context) error {
	state, characters := s.state(), len(s.corpus.Vocabulary)
	state["config"], state["vocabulary"] = configState(&s.size, &characters), matrix.NewDense(1, characters, s.corpus.Vocabulary)
	return checkpoint.Save(ctx, s.world, s.checkpoint, state)
}

func (s *session[F]) saveIfDue(ctx context.Context) error {
	if s.checkpoint == "" || !s.isDue(s.saveEvery) {
		return nil
	}
	return s.save(ctx)
}

// resume loads the checkpoint, if there is one.
func (s *session[F]) resume(ctx context.Context) (found bool, err error) {
	var saved size
	var characters int
	err = checkpoint.Load(ctx, s.world, s.checkpoint, checkpoint.State{"config": configState(&saved, &characters)})
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case saved != s.size:
		return false, fmt.Errorf("its model has %v, and this one %v", saved, s.size)
	case characters != len(s.corpus.Vocabulary):
		return false, fmt.Errorf("it has another vocabulary, of %d characters, where this text has %d", characters, len(s.corpus.Vocabulary))
	}

	state, vocabulary := s.state(), make([]rune, characters)
	state["vocabulary"] = matrix.NewDense(1, characters, vocabulary)
	if err := checkpoint.Load(ctx, s.world, s.checkpoint, state); err != nil {
		return false, err
	}
	for token, character := range s.corpus.Vocabulary {
		if vocabulary[token] != character {
			return false, fmt.Errorf("it has another vocabulary, with %q where this text has %q", vocabulary[token], character)
		}
	}
	return true, nil
}
