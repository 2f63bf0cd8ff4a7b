//go:build matrix

package storage

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestLargeObjectsMigrateOverASlowLink(t *testing.T) {
	f := newFleet(t)
	const pool = `{"kind":"WorkerPool","apiVersion":%q,"metadata":{"name":%q,"namespace":"default","annotations":{"a":%q}},"spec":{"size":1,"image":"i"}}`
	for i := range 200 {
		name := fmt.Sprint("p", i)
		f.put(f.key(name), fmt.Sprintf(pool, beta, name, strings.Repeat("x", 250_000)))
	}
	link := controlplane.StartProxy(t, f.host.Etcd.Members[0].Addr)
	r := f.start(minimum("1.1"), "--etcd-servers=http://"+link.Addr(), "--storage-migration-qps=0", "--storage-version-publishing=required")
	r.Stop(t) // It has made the record, and has written no object.

	link.SetDelay(8 * time.Millisecond) // At most 4 MB/s.
	r.Flags = r.Flags[:len(r.Flags)-1]
	r.Restart(t)
	if m := r.waitMigrated(stable).Migration; m.Processed != 200 {
		t.Errorf("got %+v", m)
	}
}
