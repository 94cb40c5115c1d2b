package repotest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A function variable that one package sets for another is an import that the layers cannot see.
func TestNoPackageExportsAFunctionVariable(t *testing.T) {
	listing := run(t, root(t), nil, "go", "list", "-e", "-find", "-tags", "mpi", "-f", `{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}`, "./...")
	require.NotEmpty(t, listing)
	for path := range strings.Lines(listing) {
		path = strings.TrimSpace(path)
		if path == "" {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for _, decl := range file.Decls {
			if vars, ok := decl.(*ast.GenDecl); ok && vars.Tok == token.VAR {
				for _, spec := range vars.Specs {
					v := spec.(*ast.ValueSpec)
					_, isFunc := v.Type.(*ast.FuncType)
					setElsewhere := v.Names[0].IsExported() && isFunc
					assert.False(t, setElsewhere, "%s in %s is there for another package to set", v.Names[0], filepath.Base(path))
				}
			}
		}
	}
}
