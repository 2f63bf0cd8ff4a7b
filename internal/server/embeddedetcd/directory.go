package embeddedetcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// The entries of the directory.
const (
	socketName = "etcd.sock"
	lockName   = "lock"
	dataName   = "data"
	// creatingName exists until the first start has finished, to distinguish an interrupted first start from data loss.
	creatingName = "creating"
)

// lockTimeout is twice the time that the manifests give a stopping server to end its watches.
const lockTimeout = 10 * time.Second

// markIfNew creates the file creatingName if dir has never been used. Call it before lock, whose file marks dir as
// used.
func markIfNew(dir string, syncDirectory func(string) error) error {
	if fileutil.Exist(filepath.Join(dir, lockName)) || fileutil.Exist(filepath.Join(dir, dataName, "member")) {
		return nil
	}
	if fileutil.Exist(filepath.Join(dir, "member")) {
		return fmt.Errorf("etcd's member/ directory is at the top level: move member/ into %s/", dataName)
	}
	if err := os.WriteFile(filepath.Join(dir, creatingName), nil, fileutil.PrivateFileMode); err != nil {
		return err
	}
	return syncDirectory(dir) // After a power loss, a lock file without creatingName would count as data loss.
}

// markCreated removes the file creatingName. It first syncs the directories that lead to the database, which etcd does
// not do. It also syncs the removal, because a start that finds the file does not verify the data.
func markCreated(dir string, syncDirectory func(string) error) error {
	if !fileutil.Exist(filepath.Join(dir, creatingName)) {
		return nil
	}
	for _, name := range []string{dataName + "/member/snap", dataName + "/member", dataName, "."} {
		if err := syncDirectory(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	_ = syncDirectory(filepath.Dir(dir)) // The parent may be unreadable, or on a read-only file system.
	if err := os.Remove(filepath.Join(dir, creatingName)); err != nil {
		return err
	}
	return syncDirectory(dir)
}

// syncDirectory makes the entries of dir survive a power loss.
func syncDirectory(dir string) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(fileutil.Fsync(handle), handle.Close())
}

// Files that hold no data, and that can fill the volume.
const (
	// partialCopies are left by a defragmentation that failed or was interrupted.
	partialCopies = databasePath + ".tmp.*"
	// spareLogs are allocated in advance for the write-ahead log.
	spareLogs = logPath + "/*.tmp"
)

// removeMatches removes the files in dir that match any of the patterns.
func removeMatches(dir string, patterns ...string) error {
	for _, pattern := range patterns {
		names, err := fs.Glob(os.DirFS(dir), pattern)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := os.Remove(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// trimDatabase cuts the database after its last committed page. A commit that failed on a full volume leaves pages
// there.
func trimDatabase(dir string) error {
	file := filepath.Join(dir, databasePath)
	database, err := bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	err = database.View(func(tx *bbolt.Tx) error { return os.Truncate(file, tx.Size()) })
	return errors.Join(err, database.Close())
}

// purgeLog removes the files of the write-ahead log that etcd has released, until ctx ends. etcd would do that only
// every 30 seconds, in which clients can write gigabytes.
func purgeLog(ctx context.Context, dir string) {
	const interval = 250 * time.Millisecond
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		done, errs := fileutil.PurgeFileWithDoneNotify(nil, filepath.Join(dir, logPath), "wal", 1, interval, ctx.Done())
		if <-done; len(errs) > 0 {
			klog.FromContext(ctx).Error(<-errs, "Cannot purge the embedded etcd's write-ahead log")
		}
	}, retryInterval)
}

// lock locks dir, and waits up to lockTimeout for another process to release it. Kubernetes starts the replacement of a
// deleted pod while that pod is still stopping. If the new pod failed immediately, the kubelet's restart back-off would
// prolong the outage.
func lock(ctx context.Context, dir string) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for first := true; ; first = false {
		held, err := fileutil.TryLockFile(filepath.Join(dir, lockName), os.O_WRONLY|os.O_CREATE, fileutil.PrivateFileMode)
		if err == nil {
			return held.File, nil
		} else if !errors.Is(err, fileutil.ErrLocked) {
			return nil, err
		}
		if first {
			klog.FromContext(ctx).Info("Waiting for another process to unlock the embedded etcd's directory",
				"dir", dir, "timeout", lockTimeout)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return nil, errors.New("another process is using the directory: " +
				"stop it, or give the replicas one shared etcd with --etcd-servers")
		}
	}
}

// makePrivate creates dir or restricts it to its owner. It fails instead of changing the mode of a directory that
// contains unrelated files.
func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, fileutil.PrivateDirMode); err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil || info.Mode().Perm() == fileutil.PrivateDirMode {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !slices.Contains([]string{socketName, lockName, dataName, creatingName, "lost+found"}, entry.Name()) {
			return fmt.Errorf("other users can access the directory, and it contains the unrelated file %q: "+
				"use an empty directory, or chmod it to 700", entry.Name())
		}
	}
	return os.Chmod(dir, fileutil.PrivateDirMode)
}
