package controlplane

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

// The releases before the last one. What they stored must still open.
const (
	// FirstCommit introduced storage format 1. Its server is release 1.2.
	FirstCommit = "677f4dac78eab8363f2098190103d0ec49871bf2"
	// SecondCommit is the last release that took a hand-written history. Its server is release 1.3.
	SecondCommit = "f44751ef83988527b5dd8d894e80e0857aa6d836"
)

// Released returns the binary of the last release's server, for ServerOptions.Program. The first call builds it into
// the user's cache. That needs git history, which a source archive lacks, so a test that calls this must run only with
// the build tag "released" or "matrix", or with a flag that asks for it.
func Released(t T) string {
	t.Helper()
	return ServerAt(t, ReleasedCommit(t))
}

// FirstRelease is like Released, for the first server that stored format 1. Its dependencies differ from ours and take
// minutes to compile, so it is for the build tag "matrix".
func FirstRelease(t T) string {
	t.Helper()
	return ServerAt(t, FirstCommit)
}

// UnpackReleased writes the source of the last release into a directory that does not exist yet.
func UnpackReleased(t T, dir string) {
	t.Helper()
	Unpack(t, ReleasedCommit(t), dir)
}

// ReleasedCommit returns the commit of the last release.
func ReleasedCommit(t T) string { return strings.TrimSpace(ReadFile(t, "hack", "released-commit")) }

// Unpack writes the source of a commit into a directory that does not exist yet.
func Unpack(t T, commit, dir string) {
	t.Helper()
	cmd := exec.Command("bash", "-c", `source hack/lib.sh; unpack_commit "$1" "$2"`, "bash", commit, dir)
	cmd.Dir = Root(t)
	harness.RunToEnd(t, "unpacking commit "+commit, cmd)
}

// ServerAt is like Released, for any commit.
func ServerAt(t T, commit string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	Must(t, err)
	binary := filepath.Join(cache, "skewsafe", "released", commit, "skewsafe-apiserver")
	defer harness.Lock(t, binary+".lock")()
	if !harness.Exists(binary) {
		source := filepath.Join(TempDir(t), "source")
		Unpack(t, commit, source)
		// The rename keeps an interrupted build out of the cache.
		GoBuild(t, source, binary+".partial", Skewsafe)
		Must(t, os.Rename(binary+".partial", binary))
	}
	return binary
}
