package embeddedetcd

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

// The files that hold the data. etcd does not read the *.snap files beside the database.
const (
	databasePath = dataName + "/member/snap/db"
	logPath      = dataName + "/member/wal"
)

// verify checks, without writing, that the database and the write-ahead log in dir are intact and consistent. etcd
// itself assumes that it can recover from its peers: with missing files it panics, hangs or starts empty.
func verify(dir string) error {
	err := verifyFiles(dir)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: make user %d the owner of the directory and of all that it holds", err, os.Getuid())
	case errors.Is(err, bbolterrors.ErrTimeout):
		return fmt.Errorf("another process has %s open: stop it", databasePath)
	default:
		return damaged(err)
	}
}

func damaged(cause error) error {
	return fmt.Errorf("the data is damaged or incomplete: %w. Nothing was deleted. "+
		"Restore a backup as docs/upgrading.md describes under \"Restore etcd\", "+
		"or move the whole directory away to start with no objects", cause)
}

func verifyFiles(dir string) (err error) {
	// bbolt and the log's decoder panic on bad input, and a bad page can point outside the mapped file.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	reading := databasePath
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s is corrupt: %v", reading, cause)
		}
	}()
	applied, err := readDatabase(filepath.Join(dir, databasePath))
	if err != nil {
		return fmt.Errorf("%s: %w", databasePath, err)
	}
	reading = logPath
	snapshot, last, err := readLog(filepath.Join(dir, logPath))
	if err != nil {
		return fmt.Errorf("%s: %w", logPath, err)
	}

	switch {
	case applied < snapshot:
		return fmt.Errorf("%s ends at entry %d, but %s continues from entry %d", databasePath, applied, logPath, snapshot)
	case applied > last:
		return fmt.Errorf("%s ends at entry %d, but %s has reached entry %d", logPath, last, databasePath, applied)
	}
	return nil
}

// usableSize returns the size of a file that etcd can use.
func usableSize(file string) (int64, error) {
	info, err := os.Stat(file)
	if err != nil {
		return 0, err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return 0, fmt.Errorf("%s is empty or not a file", info.Name())
	}
	writable, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	return info.Size(), writable.Close()
}

// readDatabase reads every key, and returns the index of the last log entry that was applied.
func readDatabase(file string) (applied uint64, err error) {
	size, err := usableSize(file)
	if err != nil {
		return 0, err
	}
	database, err := bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return 0, err
	}
	defer func() { _ = database.Close() }()
	err = database.View(func(tx *bbolt.Tx) error {
		if tx.Size() > size {
			return fmt.Errorf("it is truncated to %d of %d bytes", size, tx.Size())
		}
		// Tx.Check cannot be used, because it panics in a separate goroutine, where the panic cannot be recovered.
		if err := tx.ForEach(readBucket); err != nil {
			return err
		}
		meta := tx.Bucket(schema.Meta.Name())
		members := tx.Bucket(schema.Members.Name())
		if meta == nil || members == nil || members.Stats().KeyN == 0 || tx.Bucket(schema.Key.Name()) == nil {
			return errors.New("it does not hold an etcd database")
		}
		applied = binary.BigEndian.Uint64(meta.Get(schema.MetaConsistentIndexKeyName))
		return nil
	})
	return applied, err
}

func readBucket(name []byte, bucket *bbolt.Bucket) error {
	holdsObjects := bytes.Equal(name, schema.Key.Name())
	var previous []byte
	return bucket.ForEach(func(key, value []byte) error {
		if found, _ := bucket.Cursor().Seek(key); !bytes.Equal(found, key) || bytes.Compare(previous, key) >= 0 {
			return fmt.Errorf("the keys of bucket %.40q are out of order", name)
		}
		previous = key
		if holdsObjects && proto.Unmarshal(value, &mvccpb.KeyValue{}) != nil {
			return fmt.Errorf("revision %.17x is corrupt", key)
		}
		return nil
	})
}

// readLog reads the log as etcd will, and returns the indexes of its last snapshot and of its last entry.
// A record that a crash cut short is not damage: it was never acknowledged, and etcd repairs the file.
func readLog(dir string) (snapshot, last uint64, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return 0, 0, err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".wal" {
			if _, err := usableSize(filepath.Join(dir, entry.Name())); err != nil {
				return 0, 0, err
			}
		}
	}
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return 0, 0, err
	}
	if len(snapshots) == 0 {
		return 0, 0, errors.New("its beginning is missing")
	}
	newest := snapshots[len(snapshots)-1]
	log, err := wal.OpenForRead(zap.NewNop(), dir, newest)
	if err != nil {
		return 0, 0, err
	}
	defer func() { _ = log.Close() }()
	_, _, records, err := log.ReadAll()
	return newest.GetIndex(), newest.GetIndex() + uint64(len(records)), err
}
