package storageversion

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/api/meta"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/internal/server/embeddedetcd"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

const (
	testTimeout = 2 * time.Minute
	agreed      = record.Agreed
	migrated    = record.Migrated
)

var (
	etcd   *clientv3.Client
	fleets atomic.Int64
)

func TestMain(m *testing.M) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	// Before v0.37, this is off by default.
	utilruntime.Must(utilfeature.DefaultMutableFeatureGate.Set(string(features.AllowUnsafeMalformedObjectDeletion) + "=true"))
	if err := withEtcd(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withEtcd(m *testing.M) error {
	dir, err := os.MkdirTemp("", "etcd")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	server, err := embeddedetcd.Start(context.Background(), dir)
	if err != nil {
		return err
	}
	defer server.Close()
	if etcd, err = clientv3.New(clientv3.Config{Endpoints: []string{server.Endpoint}}); err != nil {
		return err
	}
	m.Run()
	return etcd.Close()
}

// fleet is the replicas that share one prefix of a real etcd.
type fleet struct {
	t           *testing.T
	etcd        *clientv3.Client
	prefix      string
	transformer value.Transformer
}

// newFleet makes the test parallel, and ends it by checking the invariants at every revision that it wrote.
func newFleet(t *testing.T) *fleet {
	t.Parallel()
	f := &fleet{t: t, etcd: etcd, prefix: fmt.Sprintf("/fleet-%d", fleets.Add(1)), transformer: identity.NewEncryptCheckTransformer()}
	t.Cleanup(f.checkInvariants)
	return f
}

// newFleetWithQuota is newFleet on an etcd of its own, which nothing compacts or defragments. Its history is not judged.
func newFleetWithQuota(t *testing.T, bytes int64) *fleet {
	t.Parallel()
	f := &fleet{t: t, prefix: "/fleet"}
	dir := f.tempDir()
	f.startEtcd(dir+"/data", dir+"/socket", bytes)
	return f
}

// tempDir is like t.TempDir, but short enough for the path of a socket.
func (f *fleet) tempDir() string {
	dir, err := os.MkdirTemp("", "etcd")
	f.check(err)
	f.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// startEtcd starts an etcd on the data in dir, and makes it the fleet's.
func (f *fleet) startEtcd(dir, socket string, quota int64) (stop func()) {
	config := embed.NewConfig()
	config.Dir = dir
	config.ListenClientUrls = []url.URL{{Scheme: "unix", Path: socket}}
	config.ListenPeerUrls = nil
	config.UnsafeNoFsync = true
	config.TickMs, config.ElectionMs = 10, 100
	config.QuotaBackendBytes = quota
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	services := make(chan *grpc.Server, 1)
	config.ServiceRegister = func(s *grpc.Server) { services <- s }
	server, err := embed.StartEtcd(config)
	f.check(err)
	<-server.Server.ReadyNotify()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{config.ListenClientUrls[0].String()}, Logger: zap.NewNop()})
	f.check(err)
	f.etcd = client
	stop = sync.OnceFunc(func() {
		_ = client.Close()
		(<-services).Stop() // Otherwise Close waits for the replicas' watches.
		server.Close()
	})
	f.t.Cleanup(stop)
	return stop
}

func (f *fleet) wantNoLeaks(before goleak.Option) {
	var leaks error
	defer func() { f.check(leaks) }()
	f.eventually("the goroutines end", func() bool {
		leaks = goleak.Find(before)
		return leaks == nil
	})
}

func (f *fleet) root() string              { return f.prefix + "/_storageversion/" + testGroup + "/" }
func (f *fleet) stateKey() string          { return f.root() + "state/widgets" }
func (f *fleet) objectKey(n string) string { return f.prefix + "/" + testGroup + "/widgets/" + n }

func (f *fleet) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) put(key, value string) int64 {
	f.t.Helper()
	response, err := f.etcd.Put(context.Background(), key, value)
	f.check(err)
	return response.Header.Revision
}

// raw returns the bytes of a key, or nothing.
func (f *fleet) raw(key string) string {
	f.t.Helper()
	response, err := f.etcd.Get(context.Background(), key)
	f.check(err)
	if len(response.Kvs) == 0 {
		return ""
	}
	return string(response.Kvs[0].Value)
}

func (f *fleet) wantStored(name string, parts ...string) {
	f.t.Helper()
	wantText(f.t, "stored "+name, f.raw(f.objectKey(name)), parts...)
}

func wantText(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%s lacks %q: %s", what, part, text)
		}
	}
}

func (f *fleet) eventually(what string, holds func() bool) {
	f.t.Helper()
	if wait.PollUntilContextTimeout(f.t.Context(), 10*time.Millisecond, testTimeout, true, func(context.Context) (bool, error) { return holds(), nil }) != nil {
		f.t.Fatalf("never saw %s; the record is %s", what, f.raw(f.root()+"records/widgets"))
	}
}

func (f *fleet) waitRecord(what string, holds func(Record) bool) (record Record) {
	f.t.Helper()
	f.eventually(what, func() bool {
		record = Record{}
		return json.Unmarshal([]byte(f.raw(f.root()+"records/widgets")), &record) == nil && holds(record)
	})
	return record
}

func (f *fleet) waitReason(kind, reason string) Record {
	f.t.Helper()
	return f.waitRecord(kind+" for the reason "+reason, func(r Record) bool {
		c := meta.FindStatusCondition(r.Conditions, kind)
		return c != nil && c.Reason == reason
	})
}

func (f *fleet) waitOldest(release string) Record {
	f.t.Helper()
	return f.waitRecord("the oldest release "+release, func(r Record) bool { return r.OldestRelease == release })
}

// waitSettled waits until the record says that etcd holds this encoding and these fields alone.
func (f *fleet) waitSettled(encoding string, fields ...string) Record {
	f.t.Helper()
	return f.waitRecord("a migration to "+encoding, func(r Record) bool {
		return slices.Equal(r.State.PersistedVersions, []string{encoding}) && slices.Equal(r.State.PersistedFields, fields) && meta.IsStatusConditionTrue(r.Conditions, migrated)
	})
}

// revisions returns every change under the fleet's prefix, one slice for each revision.
func (f *fleet) revisions() [][]*clientv3.Event {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	end := f.put(f.prefix+"/end", "")
	var revisions [][]*clientv3.Event
	var last int64
	for response := range f.etcd.Watch(ctx, f.prefix+"/", clientv3.WithPrefix(), clientv3.WithRev(1)) {
		for _, event := range response.Events {
			if event.Kv.ModRevision >= end {
				return revisions
			}
			if event.Kv.ModRevision != last {
				revisions, last = append(revisions, nil), event.Kv.ModRevision
			}
			revisions[len(revisions)-1] = append(revisions[len(revisions)-1], event)
		}
	}
	f.t.Fatal("the history of etcd ended early")
	return nil
}

// checkInvariants replays etcd's history. At each revision, the record lists every stored version and field, every
// replica can read all that the record lists, and every write uses the current storage version.
func (f *fleet) checkInvariants() {
	var state record.StoredState
	members, objects := map[string]record.Replica{}, map[string]widget[coloredBeta]{}
	for _, events := range f.revisions() {
		for _, event := range events {
			key := string(event.Kv.Key)
			delete(members, key)
			delete(objects, key)
			switch {
			case key == f.stateKey():
				state = record.StoredState{}
				_ = json.Unmarshal(event.Kv.Value, &state) // A test may damage it, and then nothing is judged.
			case strings.HasPrefix(key, f.root()+"members/"):
				var member record.Replica
				if json.Unmarshal(event.Kv.Value, &member) == nil {
					members[key] = member
				}
			case strings.HasPrefix(key, f.objectKey("")):
				var object widget[coloredBeta]
				data, _, err := f.transformer.TransformFromStorage(context.Background(), event.Kv.Value, value.DefaultContext(key))
				if err == nil && json.Unmarshal(data, &object) == nil && object.Kind == "Widget" {
					objects[key] = object
					if state.Format == record.Format && object.APIVersion != state.EncodingVersion {
						f.t.Fatalf("revision %d wrote %s as %s, under the encoding %s", event.Kv.ModRevision, key, object.APIVersion, state.EncodingVersion)
					}
				}
			}
		}
		if state.Format != record.Format {
			continue
		}
		revision := events[0].Kv.ModRevision
		for key, object := range objects {
			if !slices.Contains(state.PersistedVersions, object.APIVersion) || object.Spec.Color != "" && !slices.Contains(state.PersistedFields, color) {
				f.t.Fatalf("at revision %d, %s (%s, %+v) is off the record %+v", revision, key, object.APIVersion, object.Spec, state)
			}
		}
		for _, member := range members {
			if s := member.Resources["widgets"]; len(s.Unreadable(state.State)) > 0 {
				f.t.Fatalf("at revision %d, a member of release %s cannot read %+v", revision, member.Release, state)
			}
		}
	}
}
