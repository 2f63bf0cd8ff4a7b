package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strconv"
)

// FreePort reserves a loopback port until t ends, so that a process can stop and start on it again. It is below the
// range that the kernel hands to outgoing connections, and a file lock keeps other processes away.
func FreePort(t T) int {
	t.Helper()
	dir := filepath.Join(cacheDir(t), "ports")
	for range 1000 {
		port := 21000 + rand.IntN(4000)
		unlock, ok := tryLock(t, filepath.Join(dir, strconv.Itoa(port)))
		if !ok {
			continue
		}
		t.Cleanup(unlock)
		if listener, err := net.Listen("tcp", Loopback(port)); err == nil {
			Must(t, listener.Close())
			return port
		}
	}
	t.Fatalf("found no free port from 21000 to 24999, with locks in %s", dir)
	return 0
}

// Loopback returns the host:port of a local port.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
