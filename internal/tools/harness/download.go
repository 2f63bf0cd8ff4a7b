package harness

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

const (
	mirrorVariable = "KUBE_DOWNLOAD_URL"
	officialMirror = "https://dl.k8s.io"
	// maxProgramSize is several times the size of kube-apiserver.
	maxProgramSize = 1 << 30
)

var (
	// stallTimeout ends a download that takes longer than that for 64 KiB.
	stallTimeout = 30 * time.Second

	sha256Hex = regexp.MustCompile(`^[[:xdigit:]]{64}\b`)

	errChecksum    = errors.New("it does not match its checksum")
	errInterrupted = errors.New("the transfer was interrupted")
)

// downloadURL returns where the mirror has a program, or nil if there is no mirror to ask.
func (r release) downloadURL(mirror, goos, program string) (*url.URL, error) {
	// Kubernetes publishes its servers only for Linux.
	if mirror == "" && (goos == "linux" || program == "kubectl") {
		mirror = officialMirror
	}
	if mirror == "" || mirror == "off" {
		return nil, nil
	}
	base, err := url.Parse(strings.TrimSuffix(strings.TrimRight(mirror, "/"), "/release"))
	if err != nil || base.Host == "" || (base.Scheme != "https" && base.Scheme != "http") {
		return nil, fmt.Errorf("%s is not valid: set it to off, or to a URL such as %s", mirrorVariable, officialMirror)
	}
	return base.JoinPath("release", "v"+r.version, "bin", goos, runtime.GOARCH, program), nil
}

// download tries the mirror. One that is unreachable or lacks the program leaves it to the other sources. One that
// serves the wrong bytes is fatal, because somebody must look at it.
func (r release) download(t T, program, file string) {
	t.Helper()
	source, err := r.downloadURL(os.Getenv(mirrorVariable), runtime.GOOS, program)
	Must(t, err)
	if source == nil {
		return
	}
	t.Logf("Downloading %s", source.Redacted())
	interrupted := func(err error) bool { return errors.Is(err, errInterrupted) && t.Context().Err() == nil }
	err = retry.OnError(wait.Backoff{Steps: 3, Duration: 500 * time.Millisecond}, interrupted, func() error {
		return downloadVerified(t, source.String(), file)
	})
	Must(t, t.Context().Err())
	if errors.Is(err, errChecksum) {
		t.Fatalf("refusing %s: %v. Repair the mirror, or set %s to another one or to off",
			source.Redacted(), err, mirrorVariable)
	}
	if err != nil {
		t.Logf("The download failed: %v. Trying the other sources; %s=off goes straight to them.", err, mirrorVariable)
	}
}

// downloadVerified creates file only if the download matches the .sha256 file beside it. The caller holds its lock.
func downloadVerified(t T, source, file string) error {
	var checksumFile strings.Builder
	if err := fetch(t, source+".sha256", &checksumFile, 4096); err != nil {
		return fmt.Errorf("getting its checksum: %w", err)
	}
	want := strings.ToLower(sha256Hex.FindString(checksumFile.String()))
	if want == "" {
		return errors.New("its .sha256 file holds no checksum")
	}

	partial, err := os.OpenFile(file+".partial", os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(partial.Name()) }()
	hash := sha256.New()
	err = fetch(t, source, io.MultiWriter(partial, hash), maxProgramSize)
	if err := errors.Join(err, partial.Sync(), partial.Close()); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want {
		return fmt.Errorf("%w: got SHA-256 %s, want %s", errChecksum, got, want)
	}
	return os.Rename(partial.Name(), file)
}

// fetch copies at most limit bytes from a URL, and reports progress.
func fetch(t T, source string, to io.Writer, limit int64) error {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	stalled := fmt.Errorf("the mirror stalled for %s", stallTimeout)
	stall := time.AfterFunc(stallTimeout, func() { cancel(stalled) })
	defer stall.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the mirror answered %s", response.Status)
	}

	report := time.Tick(5 * time.Second)
	for total := int64(0); total <= limit; {
		n, err := io.CopyN(to, response.Body, 64<<10)
		total += n
		switch {
		case errors.Is(err, io.EOF) && total <= limit:
			return nil
		case err != nil && !errors.Is(err, io.EOF):
			return fmt.Errorf("%w: %w", errInterrupted, err)
		}
		stall.Reset(stallTimeout)
		select {
		case <-report:
			t.Logf("  downloading: %d MiB so far", total>>20)
		default:
		}
	}
	return fmt.Errorf("the file is larger than %d bytes", limit)
}
