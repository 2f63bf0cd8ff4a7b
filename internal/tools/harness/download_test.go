package harness

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	testRelease = release{version: "1.34.3", packaged: true}
	official    = strings.Repeat("the official program\n", 20000)
)

// mirror serves one program on loopback, for a cache of its own. The other sources are stand-ins: micromamba installs
// a program that reads "packaged", and go fails.
type mirror struct {
	downloads atomic.Int32
	checksum  string
	// serve answers the nth request for the program.
	serve atomic.Pointer[func(n int32, w http.ResponseWriter, r *http.Request)]
	// file is the program's path in the cache.
	file string
}

func startMirror(t *testing.T) *mirror {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", home)
	const micromamba = "#!/bin/sh\nmkdir -p \"$5/bin\" && printf packaged >\"$5/bin/kube-apiserver\"\n"
	Must(t, os.WriteFile(filepath.Join(home, "micromamba"), []byte(micromamba), 0o755))
	Must(t, os.WriteFile(filepath.Join(home, "go"), []byte("#!/bin/sh\nexit 1\n"), 0o755))
	t.Setenv("PATH", home+string(filepath.ListSeparator)+os.Getenv("PATH"))

	m := &mirror{
		checksum: fmt.Sprintf("%x", sha256.Sum256([]byte(official))),
		file:     filepath.Join(cacheDir(t), "kubernetes/1.34.3/bin/kube-apiserver"),
	}
	m.serve.Store(new(serveWhole))
	program := "/release/v1.34.3/bin/" + runtime.GOOS + "/" + runtime.GOARCH + "/kube-apiserver"
	mux := http.NewServeMux()
	mux.HandleFunc(program, func(w http.ResponseWriter, r *http.Request) {
		(*m.serve.Load())(m.downloads.Add(1), w, r)
	})
	mux.HandleFunc(program+".sha256", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, m.checksum)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Setenv(mirrorVariable, server.URL)
	return m
}

func serveWhole(_ int32, w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, official) }

func serveHalf(w http.ResponseWriter) {
	w.Header().Set("Content-Length", strconv.Itoa(len(official)))
	_, _ = io.WriteString(w, official[:len(official)/2])
	_ = http.NewResponseController(w).Flush()
}

// getProgram returns the content of the program that the harness picks.
func getProgram(ctx context.Context) (content string, err error) {
	err = Run(ctx, func(t T) {
		data, err := os.ReadFile(testRelease.cached(t, "kube-apiserver"))
		Must(t, err)
		content = string(data)
	})
	return content, err
}

func wantProgram(t *testing.T, want string) {
	t.Helper()
	if got, err := getProgram(t.Context()); err != nil || got != want {
		t.Errorf("got %d bytes (%.20q), %v; want %d bytes (%.20q)", len(got), got, err, len(want), want)
	}
}

func TestConcurrentRunsDownloadOnce(t *testing.T) {
	m := startMirror(t)
	m.checksum = strings.ToUpper(m.checksum) + "  kube-apiserver\r\n"
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { wantProgram(t, official) })
	}
	wg.Wait()
	if n := m.downloads.Load(); n != 1 {
		t.Errorf("downloaded %d times", n)
	}
	info, err := os.Stat(m.file)
	Must(t, err)
	if info.Mode()&0o100 == 0 {
		t.Errorf("the program has mode %s", info.Mode())
	}
}

func TestWrongChecksumIsFatalAndCachesNothing(t *testing.T) {
	m := startMirror(t)
	m.checksum = strings.Repeat("0", 64)
	if _, err := getProgram(t.Context()); err == nil || !strings.Contains(err.Error(), "does not match its checksum") {
		t.Errorf("got %v", err)
	}
	if left, _ := filepath.Glob(m.file + "*"); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestInterruptedTransferIsRetried(t *testing.T) {
	defer func(timeout time.Duration) { stallTimeout = timeout }(stallTimeout)
	stallTimeout = 3 * time.Second
	m := startMirror(t)
	m.serve.Store(new(func(n int32, w http.ResponseWriter, r *http.Request) {
		switch n {
		case 1:
			serveHalf(w)
		case 2:
			serveHalf(w)
			<-r.Context().Done()
		default:
			serveWhole(n, w, r)
		}
	}))
	wantProgram(t, official)
}

func TestKilledDownloadLeavesNoProgram(t *testing.T) {
	const variable = "HARNESS_TEST_DOWNLOADER"
	if os.Getenv(variable) != "" {
		wantProgram(t, official)
		return
	}
	m := startMirror(t)
	m.serve.Store(new(func(n int32, w http.ResponseWriter, r *http.Request) {
		if n > 1 {
			serveWhole(n, w, r)
			return
		}
		serveHalf(w)
		<-r.Context().Done()
	}))
	t.Setenv(variable, "1")
	downloader := StartProcess(t, os.Args[0], "-test.run=^"+t.Name()+"$")
	Eventually(t, "part of the download", func() error {
		if info, err := os.Stat(m.file + ".partial"); err != nil || info.Size() == 0 {
			return fmt.Errorf("it has not begun: %s", downloader.Logs())
		}
		return nil
	})
	downloader.Kill()
	if Exists(m.file) {
		t.Error("half a program is in the cache")
	}
	wantProgram(t, official)
}

func TestOtherSourcesFollowTheMirror(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T, *mirror){
		"off":         func(t *testing.T, _ *mirror) { t.Setenv(mirrorVariable, "off") },
		"unreachable": func(t *testing.T, _ *mirror) { t.Setenv(mirrorVariable, "http://"+Loopback(FreePort(t))) },
		"not found":   func(t *testing.T, _ *mirror) { t.Setenv(mirrorVariable, os.Getenv(mirrorVariable)+"/empty") },
		"no checksum": func(_ *testing.T, m *mirror) { m.checksum = "<html>Sign in</html>" },
	} {
		t.Run(name, func(t *testing.T) {
			m := startMirror(t)
			setUp(t, m)
			wantProgram(t, "packaged")
			if n := m.downloads.Load(); n != 0 {
				t.Errorf("downloaded %d times", n)
			}
		})
	}
}

func TestDownloadURL(t *testing.T) {
	const path = "/release/v1.34.3/bin/linux/" + runtime.GOARCH + "/kube-apiserver"
	for mirror, want := range map[string]string{
		"":                                officialMirror + path,
		"https://mirror.example/k8s/":     "https://mirror.example/k8s" + path,
		"https://mirror.example/release/": "https://mirror.example" + path,
	} {
		if got, err := testRelease.downloadURL(mirror, "linux", "kube-apiserver"); err != nil || got.String() != want {
			t.Errorf("%q: got %v, %v; want %s", mirror, got, err, want)
		}
	}
	if got, err := testRelease.downloadURL("", "darwin", "kube-apiserver"); got != nil || err != nil {
		t.Errorf("macOS: got %v, %v", got, err)
	}
	for _, mirror := range []string{"mirror.example", "false", "ftp://mirror.example"} {
		if _, err := testRelease.downloadURL(mirror, "linux", "kube-apiserver"); err == nil {
			t.Errorf("accepted %q", mirror)
		}
	}
}
