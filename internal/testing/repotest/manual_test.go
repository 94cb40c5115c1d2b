package repotest

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// saveReadmeProgram writes the README's program as main.go in a new directory.
func saveReadmeProgram(t *testing.T) (dir string) {
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, filepath.Join(root(t), "README.md")), -1)
	require.Len(t, blocks, 1, "this test runs one block of Go")
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(blocks[0][1]), 0o666))
	return dir
}

func executable(name string) string {
	if runtime.GOOS == "windows" {
		return name + ".exe"
	}
	return name
}

// checkReadmeOutput checks what the README's program prints on four ranks.
func checkReadmeOutput(t *testing.T, output string) {
	first, second := "trainer 0 averaged [0.5 1] and sent 8 bytes\n", "trainer 1 averaged [2.5 1] and sent 8 bytes\n"
	require.Equal(t, []string{first, first, second, second}, slices.Sorted(strings.Lines(output)))
}

func TestReadmeProgram(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	dir := saveReadmeProgram(t)
	program := filepath.Join(dir, executable("readme"))
	run(t, root(t), nil, "go", "build", "-o", program, filepath.Join(dir, "main.go"))
	require.Equal(t, "trainer 0 averaged [0 1] and sent 0 bytes\n", run(t, dir, nil, program))
	checkReadmeOutput(t, run(t, root(t), nil, "go", "run", "./cmd/lbcomm", "run", "-n", "4", program))
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, _ := filepath.Glob(filepath.Join(root(t), "*.md"))
	manual, _ := filepath.Glob(filepath.Join(root(t), "docs", "*.md"))
	require.NotEmpty(t, manual)
	code, link := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`"), regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, page := range append(pages, manual...) {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(read(t, page), ""), -1) {
			target, anchor := filepath.Join(filepath.Dir(page), cmp.Or(match[1], filepath.Base(page))), match[2]
			_, err := os.Stat(target)
			if assert.NoError(t, err, "a link in %s", filepath.Base(page)) && anchor != "" {
				assert.Contains(t, anchors(read(t, target)), anchor, "a link in %s to %s", filepath.Base(page), filepath.Base(target))
			}
		}
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		names = append(names, strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(heading[1], "")), " ", "-"))
	}
	return names
}

func TestPathsInTheDocsExist(t *testing.T) {
	pages, err := filepath.Glob(filepath.Join(root(t), "docs", "*.md"))
	require.NoError(t, err)
	path := regexp.MustCompile("`((?:internal|engine|bench|cmd|examples|scripts)/[a-z0-9_/.-]+)`")
	for _, page := range append(pages, filepath.Join(root(t), "CONTRIBUTING.md")) {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, match := range path.FindAllStringSubmatch(string(text), -1) {
			_, err := os.Stat(filepath.Join(root(t), match[1]))
			assert.NoError(t, err, "named in %s", filepath.Base(page))
		}
	}
}
