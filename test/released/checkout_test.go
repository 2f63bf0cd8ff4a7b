//go:build released || matrix

package released

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manual"
)

// checkout is the source of a release, which stands for a user's repository.
type checkout struct {
	t   *testing.T
	dir string
}

// newCheckout always gives a test the same directory, because the build cache depends on the path.
func newCheckout(t *testing.T, commit string) checkout {
	c := checkout{t: t, dir: filepath.Join(controlplane.Root(t), "_output", "released", t.Name())}
	controlplane.Must(t, os.RemoveAll(c.dir))
	controlplane.Must(t, os.MkdirAll(filepath.Dir(c.dir), 0o755))
	controlplane.Unpack(t, commit, c.dir)
	return c
}

// bump replaces the released libraries with ours and raises their dependencies, as "go get" would.
func (c checkout) bump() {
	for _, library := range []string{"pkg/clientcompat", "pkg/negotiate", "pkg/storageversion"} {
		dir := filepath.Join(c.dir, library)
		controlplane.Must(c.t, os.RemoveAll(dir))
		controlplane.Must(c.t, os.CopyFS(dir, os.DirFS(filepath.Join(controlplane.Root(c.t), library))))
	}
	for _, module := range []string{".", "test", "examples/custom-metrics-adapter"} {
		for _, file := range []string{"go.mod", "go.sum"} {
			c.write(filepath.Join(module, file), controlplane.ReadFile(c.t, module, file))
		}
	}
}

func (c checkout) read(file string) string { return controlplane.ReadFile(c.t, c.dir, file) }

func (c checkout) write(file, text string) {
	c.t.Helper()
	file = filepath.Join(c.dir, file)
	controlplane.Must(c.t, os.MkdirAll(filepath.Dir(file), 0o755))
	controlplane.Must(c.t, os.WriteFile(file, []byte(text), 0o644))
}

// build returns a new binary of the main package in a directory.
func (c checkout) build(dir string) string {
	c.t.Helper()
	binary := filepath.Join(controlplane.TempDir(c.t), filepath.Base(dir))
	controlplane.GoBuild(c.t, filepath.Join(c.dir, dir), binary, ".")
	return binary
}

const (
	wardleDir   = "test/wardle"
	wardleStart = wardleDir + "/server/start.go"
)

// addWardle adds upstream's sample-apiserver, with the diffs from those pages of the released manual.
func (c checkout) addWardle(pages ...string) {
	c.t.Helper()
	const start = "pkg/cmd/server/start.go"
	upstream := controlplane.SampleSource(c.t)
	source := controlplane.ReadFile(c.t, upstream, start)
	for _, page := range pages {
		source = manual.Diff(c.t, c.read(page), start).Apply(c.t, source)
	}
	c.write(wardleStart, source)
	c.write(wardleDir+"/main.go", manual.ReplaceOnce(c.t, controlplane.ReadFile(c.t, upstream, "main.go"),
		controlplane.SampleAPIServer+"/pkg/cmd/server", "github.com/skewsafe/skewsafe/"+wardleDir+"/server"))
}
