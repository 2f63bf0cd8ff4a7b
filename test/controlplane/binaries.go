package controlplane

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

var binaries harness.OnceMap[string]

// Programs for Build and ServerOptions.Program.
const (
	Skewsafe        = "./cmd/skewsafe-apiserver"
	StockAPIServer  = "./test/cmd/stock-apiserver"
	SampleAPIServer = "k8s.io/sample-apiserver"
	MetricsAdapter  = "./examples/custom-metrics-adapter"
	GardenOld       = "./test/cmd/garden-apiserver"
	GardenNext      = GardenOld + "+garden_next"
	EtcdProgram     = "./test/cmd/etcd"
)

// Build returns the binary of a main package: a directory of the repository in any of its modules ("./cmd/x"), or the
// import path of a tool of the test module. Binaries stay in _output/bin, where go build links them again only when
// their source has changed. A build tag may follow a "+".
func Build(t T, program string) string {
	t.Helper()
	return binaries.Get(program, func() string {
		root := Root(t)
		source, tag, _ := strings.Cut(program, "+")
		dir, pkg := filepath.Join(root, "test"), source
		if strings.HasPrefix(program, "./") {
			dir, pkg = filepath.Join(root, source), "."
		}
		file := filepath.Join(root, "_output", "bin", path.Base(program))
		defer harness.Lock(t, file+".lock")()
		GoBuild(t, dir, file, "-tags="+tag, pkg)
		return file
	})
}

// GoBuild runs go build in dir with these arguments, and writes the binary to file.
func GoBuild(t T, dir, file string, args ...string) {
	t.Helper()
	// A stamp of the commit would force a link at every commit, and DWARF doubles the time of one.
	build := exec.Command("go", append([]string{"build", "-buildvcs=false", "-ldflags=-w", "-o", file}, args...)...)
	build.Dir = dir
	harness.RunToEnd(t, "building "+filepath.Base(file), build)
}

// Kubectl returns the path of the kubectl for a host of that minor.
func Kubectl(t T, minor string) string {
	t.Helper()
	if minor == "1.28" {
		minor = "1.29" // It is within kubectl's supported skew, and never has to be compiled.
	}
	return Binary(t, minor, "kubectl")
}

// SampleSource returns the directory of upstream's sample. It asks for the package, since "go list -m" downloads
// nothing.
func SampleSource(t T) string {
	t.Helper()
	list := exec.Command("go", "list", "-find", "-f={{.Dir}}", SampleAPIServer)
	list.Dir = filepath.Join(Root(t), "test")
	return harness.Output(t, "go list", list)
}

// Root returns the repository's directory, which must be above the working directory.
func Root(t T) string {
	t.Helper()
	dir, err := os.Getwd()
	Must(t, err)
	for !harness.Exists(filepath.Join(dir, "artifacts", "base")) {
		if dir == filepath.Dir(dir) {
			t.Fatalf("cannot find artifacts/base: run this inside the repository")
		}
		dir = filepath.Dir(dir)
	}
	return dir
}
