package embeddedetcd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// swap writes a value, and returns the one before.
func swap(t *testing.T, e *Etcd, value string) string {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{e.Endpoint}})
	check(t, err)
	response, err := client.Put(t.Context(), "key", value, clientv3.WithPrevKV())
	check(t, err)
	check(t, client.Close())
	return string(response.PrevKv.GetValue())
}

func TestDirectoryIsPrivateExclusiveAndDurable(t *testing.T) {
	for name, subdirectory := range map[string]string{"plain": "d", "awkward": "a b#c%d?/" + strings.Repeat("long", 40)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			parent, err := os.MkdirTemp("", "etcd") // Short enough for a socket, unlike t.TempDir.
			check(t, err)
			t.Cleanup(func() { check(t, os.RemoveAll(parent)) })
			dir := filepath.Join(parent, subdirectory)
			check(t, os.MkdirAll(dir, 0o755))

			first, err := Start(t.Context(), dir)
			check(t, err)
			canceled, cancel := context.WithCancel(t.Context())
			cancel()
			if _, err := Start(canceled, dir); err == nil || !strings.Contains(err.Error(), "another process is using") {
				t.Errorf("a second start: got %v", err)
			}
			swap(t, first, "kept")
			info, err := os.Stat(dir)
			check(t, err)
			socket, err := os.Stat(filepath.Join(dir, socketName))
			check(t, err)
			if info.Mode().Perm() != 0o700 || socket.Mode().Type() != os.ModeSocket || len(first.server.Peers) != 0 || len(first.server.Clients) != 1 {
				t.Errorf("directory %v, socket %v, %d peer and %d client listeners", info.Mode(), socket.Mode(), len(first.server.Peers), len(first.server.Clients))
			}
			first.Close()

			second, err := Start(t.Context(), dir)
			check(t, err)
			defer second.Close()
			if got := swap(t, second, ""); got != "kept" {
				t.Errorf("after a restart: got %q", got)
			}
		})
	}
}

func TestOpenDirectoryWithOtherFilesIsRefusedAndLeftAlone(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o755))
	check(t, os.WriteFile(filepath.Join(dir, "notes.txt"), nil, 0o600))
	if _, err := Start(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "notes.txt") {
		t.Errorf("got %v", err)
	}
	info, err := os.Stat(dir)
	check(t, err)
	if info.Mode().Perm() != 0o755 {
		t.Errorf("the mode became %v", info.Mode())
	}
}

func TestFirstStartSyncsItsDirectoriesInASafeOrder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var got []string
	limits := unattended
	limits.syncDirectory = func(synced string) error {
		name, err := filepath.Rel(dir, synced)
		check(t, err)
		got = append(got, fmt.Sprintf("%s lock=%t creating=%t", name,
			fileutil.Exist(filepath.Join(dir, lockName)), fileutil.Exist(filepath.Join(dir, creatingName))))
		return syncDirectory(synced)
	}
	startWithClient(t, dir, limits)
	want := []string{
		". lock=false creating=true",
		"data/member/snap lock=true creating=true",
		"data/member lock=true creating=true",
		"data lock=true creating=true",
		". lock=true creating=true",
		".. lock=true creating=true",
		". lock=true creating=false",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the syncs %q, want %q", got, want)
	}
}
