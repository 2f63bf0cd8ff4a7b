package embeddedetcd

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/wal"
)

func TestMain(m *testing.M) {
	wal.SegmentSizeBytes = 64 << 10 // Small enough for a log of several files, which is quick to copy.
	m.Run()
}

const fixtureKeys = 250

// newFixture returns a stopped etcd's directory with fixtureKeys keys, and a copy of it from after the first ten.
func newFixture(t *testing.T) (current, earlier string) {
	current = t.TempDir()
	for _, keys := range []int{10, fixtureKeys} {
		earlier = copyOf(t, current)
		e, client := startWithClient(t, current, defaultLimits)
		for i := range keys {
			_, err := client.Put(t.Context(), fmt.Sprint("key-", i), strings.Repeat("v", 1000))
			check(t, err)
		}
		check(t, client.Close())
		e.server.Server.Backend().ForceCommit()
		used := e.server.Server.Backend().Size()
		e.Close()
		check(t, os.Truncate(filepath.Join(current, databasePath), used+64<<10)) // bbolt grows it 16 MiB at a time.
	}
	return current, earlier
}

func copyOf(t *testing.T, dir string) string {
	t.Helper()
	duplicate := t.TempDir()
	check(t, os.CopyFS(duplicate, os.DirFS(dir)))
	return duplicate
}

func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

func wantRefusal(t *testing.T, dir string) {
	t.Helper()
	before := contents(t, dir)
	for range 2 { // A refusal must not make the next start succeed.
		e, err := Start(t.Context(), dir)
		if err == nil {
			e.Close()
			t.Fatal("it started")
		}
		if !strings.Contains(err.Error(), "Restore a backup") || !strings.Contains(err.Error(), dir) {
			t.Fatalf("the error does not say where, or what to do: %v", err)
		}
	}
	if !maps.Equal(before, contents(t, dir)) {
		t.Error("the files changed")
	}
}

func wantKeys(t *testing.T, dir string, want int64) {
	t.Helper()
	_, client := startWithClient(t, dir, defaultLimits)
	response, err := client.Get(t.Context(), "key-", clientv3.WithPrefix())
	check(t, err)
	if response.Count != want {
		t.Errorf("got %d keys, want %d", response.Count, want)
	}
	_, err = client.Put(t.Context(), "another", "")
	check(t, err)
}

func truncate(size int64) func(string) error {
	return func(file string) error { return os.Truncate(file, size) }
}

func overwrite(offset int64, data []byte) func(string) error {
	return func(file string) error {
		f, err := os.OpenFile(file, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()
		_, err = f.WriteAt(data, offset)
		return err
	}
}

func replaceWith(create func(string) error) func(string) error {
	return func(path string) error {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
		return create(path)
	}
}

func TestDamagedDirectory(t *testing.T) {
	t.Parallel()
	current, earlier := newFixture(t)
	logs, err := fs.Glob(os.DirFS(current), logPath+"/*.wal")
	check(t, err)
	if len(logs) < 2 {
		t.Fatalf("the log has only these files: %v", logs)
	}
	lastLog := logs[len(logs)-1]
	previousLog := logs[len(logs)-2]
	const snapshots = "data/member/snap/*.snap"
	garbage := bytes.Repeat([]byte("garbage!"), 2048)

	emptyDirectory := replaceWith(func(path string) error { return os.Mkdir(path, 0o700) })
	emptyDatabase := replaceWith(func(path string) error {
		database, err := bbolt.Open(path, 0o600, nil)
		if err != nil {
			return err
		}
		return database.Close()
	})
	fromEarlier := func(name string) func(string) error {
		return replaceWith(func(path string) error { return os.Rename(filepath.Join(earlier, name), path) })
	}

	for name, c := range map[string]struct {
		pattern  string
		damage   func(string) error
		harmless bool
	}{
		"no data":                 {pattern: "data", damage: os.RemoveAll},
		"empty data":              {pattern: "data", damage: emptyDirectory},
		"empty member":            {pattern: "data/member", damage: emptyDirectory},
		"no snap directory":       {pattern: "data/member/snap", damage: os.RemoveAll},
		"no db":                   {pattern: databasePath, damage: os.Remove},
		"db of zero length":       {pattern: databasePath, damage: truncate(0)},
		"db of 100 bytes":         {pattern: databasePath, damage: truncate(100)},
		"truncated db":            {pattern: databasePath, damage: truncate(64 << 10)},
		"db with no header":       {pattern: databasePath, damage: overwrite(0, bytes.Repeat(garbage, 8))},
		"db of zeroed pages":      {pattern: databasePath, damage: overwrite(32<<10, make([]byte, 256<<10))},
		"db is a directory":       {pattern: databasePath, damage: emptyDirectory},
		"db of another program":   {pattern: databasePath, damage: emptyDatabase},
		"db older than the log":   {pattern: databasePath, damage: fromEarlier(databasePath)},
		"no log directory":        {pattern: logPath, damage: os.RemoveAll},
		"empty log directory":     {pattern: logPath, damage: emptyDirectory},
		"log older than the db":   {pattern: logPath, damage: fromEarlier(logPath)},
		"logs of zero length":     {pattern: logPath + "/*.wal", damage: truncate(0)},
		"zeroed logs":             {pattern: logPath + "/*.wal", damage: overwrite(0, make([]byte, 128<<10))},
		"no last log":             {pattern: lastLog, damage: os.Remove},
		"truncated last log":      {pattern: lastLog, damage: truncate(500)},
		"garbage in the last log": {pattern: lastLog, damage: overwrite(300, garbage)},
		"no previous log":         {pattern: previousLog, damage: os.Remove},
		"truncated previous log":  {pattern: previousLog, damage: truncate(5000)},

		"no lock":                  {pattern: lockName, damage: os.Remove, harmless: true},
		"no snapshots":             {pattern: snapshots, damage: os.Remove, harmless: true},
		"snapshots of zero length": {pattern: snapshots, damage: truncate(0), harmless: true},
		"garbage in the snapshots": {pattern: snapshots, damage: overwrite(0, garbage), harmless: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := copyOf(t, current)
			paths, err := fs.Glob(os.DirFS(dir), c.pattern)
			if err != nil || len(paths) == 0 {
				t.Fatalf("nothing matches %s: %v", c.pattern, err)
			}
			for _, path := range paths {
				check(t, c.damage(filepath.Join(dir, path)))
			}
			if c.harmless {
				wantKeys(t, dir, fixtureKeys)
			} else {
				wantRefusal(t, dir)
			}
		})
	}

	// A page that is not in use may hold anything. etcd must then still find every key.
	t.Run("garbage in any one page of the db", func(t *testing.T) {
		t.Parallel()
		dir := copyOf(t, current)
		file := filepath.Join(dir, databasePath)
		whole, err := os.ReadFile(file)
		check(t, err)
		random := rand.NewChaCha8([32]byte{})
		page := make([]byte, os.Getpagesize())
		unused := bytes.Clone(whole)
		for offset := 2 * len(page); offset < len(whole); offset += len(page) {
			_, _ = random.Read(page)
			check(t, os.WriteFile(file, whole, 0o600))
			check(t, overwrite(int64(offset), page)(file))
			if verify(dir) == nil {
				copy(unused[offset:], page)
			}
		}
		check(t, os.WriteFile(file, unused, 0o600))
		wantKeys(t, dir, fixtureKeys)
	})

	t.Run("data one level too high", func(t *testing.T) {
		t.Parallel()
		dir := copyOf(t, filepath.Join(current, dataName))
		check(t, os.Chmod(dir, 0o700))
		if _, err := Start(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "move member/ into data/") {
			t.Errorf("got %v", err)
		}
	})

	t.Run("interrupted defragmentation", func(t *testing.T) {
		t.Parallel()
		dir := copyOf(t, current)
		partial := filepath.Join(dir, databasePath+".tmp.123")
		check(t, os.WriteFile(partial, garbage, 0o600))
		wantKeys(t, dir, fixtureKeys)
		if _, err := os.Stat(partial); !os.IsNotExist(err) {
			t.Errorf("the partial copy remains: %v", err)
		}
	})
}

func TestInterruptedFirstStartIsNotDamage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	check(t, markIfNew(dir, syncDirectory))
	check(t, os.MkdirAll(filepath.Join(dir, "data/member/snap"), 0o700))
	for _, name := range []string{lockName, databasePath} {
		check(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	wantKeys(t, dir, 0)
}
