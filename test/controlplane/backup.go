package controlplane

import (
	"os"
	"path/filepath"
)

// Backup copies the data of the host's etcd. The function that it returns stops the host, puts that copy back, and
// starts the host again, which then has an older revision than its clients have seen.
func (h *Host) Backup(t T) (restore func()) {
	t.Helper()
	member := h.Etcd.Members[0]
	data := filepath.Join(member.dir, "data")
	backup := filepath.Join(TempDir(t), "data")
	member.Pause()
	err := os.CopyFS(backup, os.DirFS(data))
	member.Resume()
	Must(t, err)
	return func() {
		t.Helper()
		h.Kill()
		member.Kill()
		Must(t, os.RemoveAll(data))
		Must(t, os.CopyFS(data, os.DirFS(backup)))
		member.Restart(t)
		h.Restart(t)
	}
}
