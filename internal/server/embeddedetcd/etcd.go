// Package embeddedetcd runs a durable, single-member etcd inside the process, and does its routine maintenance.
//
// It listens on one Unix socket in its directory and nowhere else, so the directory's mode is its access control.
package embeddedetcd

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"google.golang.org/grpc"
)

const (
	// maxSocketPath is the shortest limit that a common system puts on the address of a Unix socket.
	maxSocketPath = 103
	// readyTimeout is far more than a replay of the log takes, and less than the manifests' startup probe allows.
	readyTimeout = 2 * time.Minute
	// snapshotCount is the number of log entries between snapshots. etcd's default of 10,000 suits a member with
	// followers. Here a snapshot is only a commit of the database and a small file, and keeps the log short.
	snapshotCount = 100
	// maxValueBytes is a little more than etcd accepts in one request.
	maxValueBytes = 2 << 20
)

func init() {
	// etcd allocates the log's next file in advance, and exits if it cannot. Its default of 64 MB exceeds the reserve.
	wal.SegmentSizeBytes = 2 << 20
}

// Etcd is a running etcd.
type Etcd struct {
	// Endpoint is the address for clients in this process.
	Endpoint string

	server          *embed.Etcd
	guard           *spaceGuard
	files           []*os.File
	maintenance     sync.WaitGroup
	stopMaintenance context.CancelFunc
}

// Start creates dir if necessary, and returns when etcd is serving from it. It fails if another process does not
// release dir, or if the data is damaged. It never modifies damaged data. etcd runs until Close, even after ctx ends.
func Start(ctx context.Context, dir string) (*Etcd, error) {
	return start(ctx, dir, defaultLimits)
}

func start(ctx context.Context, dir string, limits limits) (*Etcd, error) {
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	e := &Etcd{stopMaintenance: cancel}
	if err := e.open(ctx, dir, limits); err != nil {
		e.Close()
		return nil, fmt.Errorf("embedded etcd in %q: %w", dir, err)
	}
	e.maintenance.Go(func() { purgeLog(background, e.guard.dir) })
	// No client is connected yet, so the first check may discard all history.
	m := &maintainer{server: e.server.Server, guard: e.guard, limits: limits}
	m.previousRevision = m.server.KV().Rev()
	m.check(ctx)
	debug.FreeOSMemory() // Replaying the log can take many times the memory that serving does.
	e.maintenance.Go(func() { m.run(background) })
	return e, nil
}

// Close stops etcd and frees the directory. A second call does nothing.
func (e *Etcd) Close() {
	e.stopMaintenance()
	e.maintenance.Wait()
	if e.server != nil {
		e.server.Close()
		e.server = nil
	}
	for _, file := range e.files {
		_ = file.Close() // Nothing was written to it.
	}
}

func (e *Etcd) open(ctx context.Context, dir string, limits limits) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if err := makePrivate(dir); err != nil {
		return err
	}
	if err := markIfNew(dir, limits.syncDirectory); err != nil {
		return err
	}
	// etcd has its own lock, but it would first replace the other process's socket, and then wait forever.
	held, err := lock(ctx, dir)
	if err != nil {
		return err
	}
	e.files = append(e.files, held)
	socket, err := e.socketURL(dir)
	if err != nil {
		return err
	}
	if err := prepare(dir, limits); err != nil {
		return err
	}

	e.guard = &spaceGuard{limits: limits, dir: dir}
	config, err := newConfig(socket, e.guard)
	if err != nil {
		return err
	}
	if e.server, err = embed.StartEtcd(config); err != nil {
		return err
	}
	e.guard.server.Store(e.server.Server)
	if err := e.waitUntilReady(ctx); err != nil {
		e.server.Server.HardStop() // Close would wait for a server that is not ready.
		return err
	}
	if len(alarmsOfType(e.server.Server, etcdserverpb.AlarmType_CORRUPT)) > 0 {
		return damaged(errors.New("etcd has raised its CORRUPT alarm"))
	}
	e.Endpoint = socket.String()
	e.server.Server.Backend().ForceCommit() // From here on, the next start expects a complete database.
	return markCreated(dir, limits.syncDirectory)
}

// prepare checks that a new directory has room, or that an existing one is intact. It then frees what it can, because
// etcd writes to the volume as it starts.
func prepare(dir string, limits limits) error {
	if fileutil.Exist(filepath.Join(dir, creatingName)) {
		free, err := limits.free(dir)
		if needed := 3 * limits.reserve; err == nil && free < needed {
			return fmt.Errorf("the volume has %d MiB free, and at least %d MiB are needed: use a larger volume",
				free>>20, needed>>20)
		}
		return err
	}
	if err := verify(dir); err != nil {
		return err
	}
	runtime.GC() // etcd is about to read the same log entries again.
	return errors.Join(removeMatches(dir, partialCopies, spareLogs), trimDatabase(dir))
}

func newConfig(socket url.URL, guard *spaceGuard) (*embed.Config, error) {
	config := embed.NewConfig()
	config.Dir = filepath.Join(guard.dir, dataName)
	config.ListenClientUrls = []url.URL{socket}
	config.AdvertiseClientUrls = []url.URL{socket}
	config.ListenPeerUrls = nil // There are no peers.
	config.EnableGRPCGateway = false
	config.WatchProgressNotifyInterval = 5 * time.Second // Lets an idle watch cache keep up with the revision.
	// etcd logs an error for each listener that closes at shutdown.
	config.LogLevel = "fatal"
	config.QuotaBackendBytes = guard.limits.quota
	config.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.ChainUnaryInterceptor(guard.intercept)}
	config.SnapshotCount = snapshotCount
	config.SnapshotCatchUpEntries = 1 // There are no followers to keep entries in memory for.
	config.MaxWalFiles = 0            // purgeLog does this.

	// Each batch of a compaction copies the values that it keeps, before it frees any page. So a batch must fit in what
	// the volume has left when the database is at its quota, or else in the reserve.
	spare, err := guard.limits.free(guard.dir)
	if database, err := os.Stat(filepath.Join(guard.dir, databasePath)); err == nil {
		spare += database.Size()
	}
	spare = max(spare-guard.limits.quota, defaultLimits.reserve)
	config.CompactionBatchLimit = int(min(spare/maxValueBytes, 1000))
	config.CompactionSleepInterval = time.Duration(config.CompactionBatchLimit) * 10 * time.Microsecond
	return config, err
}

func (e *Etcd) waitUntilReady(ctx context.Context) error {
	select {
	case <-e.server.Server.ReadyNotify():
		return nil
	case err := <-e.server.Err():
		return err
	case <-e.server.Server.StopNotify():
		return damaged(errors.New("etcd stopped before it was ready"))
	case <-time.After(readyTimeout):
		return fmt.Errorf("etcd is not ready after %v: check that the volume works, or restore a backup", readyTimeout)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// socketURL returns the socket's address. If the path is too long for a socket or needs escaping in a URL, the address
// goes through a file descriptor of the directory.
func (e *Etcd) socketURL(dir string) (url.URL, error) {
	socket := url.URL{Scheme: "unix", Path: filepath.Join(dir, socketName)}
	if len(socket.Path) <= maxSocketPath && socket.EscapedPath() == socket.Path {
		return socket, nil
	}
	handle, err := os.Open(dir)
	if err != nil {
		return socket, err
	}
	e.files = append(e.files, handle)
	alias := fmt.Sprintf("/proc/self/fd/%d", handle.Fd())
	if !fileutil.Exist(alias) {
		return socket, fmt.Errorf("its socket needs a path of at most %d bytes with no special characters: "+
			"choose a shorter directory", maxSocketPath)
	}
	return url.URL{Scheme: "unix", Path: alias + "/" + socketName}, nil
}
