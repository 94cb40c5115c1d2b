// Package corpus turns a text into the tokens of a character-level language model.
package corpus

import (
	_ "embed"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"
)

// opticks is the first book of Isaac Newton's Opticks, in the fourth edition of 1730, which is in
// the public domain. It is lines 122 to 4214 of Go's src/testdata/Isaac.Newton-Opticks.txt, a
// transcription by Suzanne Lybarger, steve harris, Josephine Paolucci and the Online Distributed
// Proofreading Team.
//
//go:embed opticks.txt
var opticks string

// The last tenth of a text is held out, up to heldOutLimit characters or one sequence, whichever is more.
const heldOutShare, heldOutLimit = 10, 1 << 15

// Corpus is a text in two parts. A token is an index into Vocabulary.
type Corpus struct {
	// Vocabulary has the text's distinct characters, in ascending order.
	Vocabulary     []rune
	Train, HeldOut []int32
	// Checksum is the CRC-32 of the whole text.
	Checksum uint32
}

// Load reads a UTF-8 file, or the embedded text if path is empty. It drops a byte order mark, and
// reads CRLF as LF. Each part is longer than context, so that it holds a sequence and its last target.
func Load(path string, context int) (Corpus, error) {
	name, text := "the embedded text", opticks
	if path != "" {
		data, err := os.ReadFile(path)
		if err != nil {
			return Corpus{}, err
		}
		name, text = path, string(data)
	}
	// Zero bytes are valid UTF-8, but mean UTF-16 or binary data.
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return Corpus{}, fmt.Errorf("%s is not UTF-8 text; save it in that encoding", name)
	}
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	tokens := []rune(text)
	if least := heldOutShare * (context + 1); len(tokens) < least {
		return Corpus{}, fmt.Errorf("%s is too short: it has %d characters, and a context of %d needs %d", name, len(tokens), context, least)
	}

	tokenOf := map[rune]int32{}
	for _, character := range tokens {
		tokenOf[character] = 0
	}
	vocabulary := slices.Sorted(maps.Keys(tokenOf))
	for token, character := range vocabulary {
		tokenOf[character] = int32(token)
	}
	for i, character := range tokens {
		tokens[i] = tokenOf[character]
	}
	cut := len(tokens) - min(len(tokens)/heldOutShare, max(heldOutLimit, context+1))
	return Corpus{vocabulary, tokens[:cut], tokens[cut:], crc32.ChecksumIEEE([]byte(text))}, nil
}

// Decode returns the text that tokens stand for.
func (c Corpus) Decode(tokens []int32) string {
	var text strings.Builder
	for _, token := range tokens {
		text.WriteRune(c.Vocabulary[token])
	}
	return text.String()
}
