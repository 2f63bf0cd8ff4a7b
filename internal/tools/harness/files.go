package harness

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Lock waits for a lock that all processes respect, and returns its release. A process that dies releases its locks.
func Lock(t T, file string) (unlock func()) {
	t.Helper()
	for waited := time.Duration(0); ; waited += lockInterval {
		if unlock, ok := tryLock(t, file); ok {
			return unlock
		}
		if waited == 5*time.Second {
			t.Logf("Waiting for the process that holds %s", file)
		}
		Must(t, t.Context().Err())
		time.Sleep(lockInterval)
	}
}

const lockInterval = 50 * time.Millisecond

func tryLock(t T, name string) (unlock func(), ok bool) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	file, err := os.OpenFile(name, os.O_CREATE|os.O_RDONLY, 0o600)
	Must(t, err)
	unlock = func() { _ = file.Close() }
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		return unlock, true
	}
	unlock()
	if !errors.Is(err, syscall.EWOULDBLOCK) {
		t.Fatalf("locking %s: %v", name, err)
	}
	return nil, false
}

func cacheDir(t T) string {
	t.Helper()
	dir, err := os.UserCacheDir()
	Must(t, err)
	return filepath.Join(dir, "skewsafe")
}

// Exists reports whether there is such a file.
func Exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}
