package upstream

import (
	"crypto/sha256"
	"fmt"
	"go/ast"
	"go/parser"
	"go/printer"
	"go/token"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// reviewed holds a digest of each upstream function that this package or package coordinator repeats, for each minor
// release against which they were compared.
var reviewed = map[string]map[string]string{
	"v0.36": {"newETCD3Client": "44860175ba72", "newETCD3Storage": "fe16e65bf2c9", "StorageWithCacher": "8b8d69231699"},
	"v0.37": {"newETCD3Client": "d67400a81f1e", "newETCD3Storage": "ee6cc682d60d", "StorageWithCacher": "6777e9deb72d"},
	"v0.38": {"newETCD3Client": "d67400a81f1e", "newETCD3Storage": "9083164ee94d", "StorageWithCacher": "08be3f3374a5"},
}

// A setting that upstream's factory gains would be ignored here without any compile error.
func TestUpstreamFactoryIsAsReviewed(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f={{(or .Replace .).Version}} {{.Dir}}", "k8s.io/apiserver").Output()
	if err != nil {
		t.Fatal(err)
	}
	version, dir, _ := strings.Cut(strings.TrimSpace(string(out)), " ")
	minor := strings.Join(strings.Split(version, ".")[:2], ".")
	for name, file := range map[string]string{
		"newETCD3Client":    "pkg/storage/storagebackend/factory/etcd3.go",
		"newETCD3Storage":   "pkg/storage/storagebackend/factory/etcd3.go",
		"StorageWithCacher": "pkg/registry/generic/registry/storage_factory.go",
	} {
		if got := digest(t, filepath.Join(dir, file), name); got != reviewed[minor][name] {
			t.Errorf("%s in %s of k8s.io/apiserver %s has changed. Repeat the change here, then record the digest %s",
				name, file, version, got)
		}
	}
}

// digest covers the words of a top-level declaration, without its comments.
func digest(t *testing.T, file, name string) string {
	parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for _, declaration := range parsed.Decls {
		if nameOf(declaration) != name {
			continue
		}
		var text strings.Builder
		if err := printer.Fprint(&text, token.NewFileSet(), declaration); err != nil {
			t.Fatal(err)
		}
		return fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(strings.Fields(text.String()), ""))))
	}
	t.Fatalf("%s no longer declares %s", file, name)
	return ""
}

func nameOf(declaration ast.Decl) string {
	switch d := declaration.(type) {
	case *ast.FuncDecl:
		return d.Name.Name
	case *ast.GenDecl:
		if variable, ok := d.Specs[0].(*ast.ValueSpec); ok {
			return variable.Names[0].Name
		}
	}
	return ""
}
