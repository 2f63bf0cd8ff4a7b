package storage

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	typedv1beta1 "github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned/typed/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

var (
	beta   = v1beta1.SchemeGroupVersion.String()
	stable = v1.SchemeGroupVersion.String()
	fleets atomic.Int64
)

func emulate(release string) string { return "--emulated-version=skewsafe=" + release }
func minimum(release string) string { return "--min-compatibility-version=skewsafe=" + release }

// fleet is the replicas that share one prefix of a host's etcd.
type fleet struct {
	t      *testing.T
	host   *controlplane.Host
	prefix string
	// path holds more directories for the PATH of shell.
	path []string
}

// newFleet makes the test parallel, on the shared host.
func newFleet(t *testing.T) *fleet {
	t.Parallel()
	return fleetOn(t, controlplane.SharedHost(t, "1.34"))
}

func fleetOn(t *testing.T, host *controlplane.Host) *fleet {
	return &fleet{t: t, host: host, prefix: fmt.Sprintf("/fleet-%d", fleets.Add(1))}
}

// replica is a server, and a client that talks straight to it in the version that every release serves.
type replica struct {
	*controlplane.Server
	*fleet
	api   typedv1beta1.SkewsafeV1beta1Interface
	pools typedv1beta1.WorkerPoolInterface
}

func (f *fleet) start(flags ...string) *replica {
	f.t.Helper()
	return f.startWith(controlplane.ServerOptions{Flags: flags})
}

func (f *fleet) startWith(options controlplane.ServerOptions) *replica {
	f.t.Helper()
	options.Flags = append([]string{"--etcd-prefix=" + f.prefix}, options.Flags...)
	server := f.host.StartServer(f.t, options)
	api := versioned.NewForConfigOrDie(server.Config()).SkewsafeV1beta1()
	return &replica{Server: server, fleet: f, api: api, pools: api.WorkerPools(metav1.NamespaceDefault)}
}

// wantRefusal starts a replica that must exit with these words, before it serves.
func (f *fleet) wantRefusal(flag string, words ...string) {
	f.t.Helper()
	f.wantRefusalOf(controlplane.ServerOptions{Flags: []string{flag}}, words...)
}

func (f *fleet) wantRefusalOf(options controlplane.ServerOptions, words ...string) {
	f.t.Helper()
	options.NoWait = true
	r := f.startWith(options)
	if code := r.Wait(f.t); code != 1 || strings.Contains(r.Logs(), "Serving securely") {
		f.t.Fatalf("it served, or exited with %d", code)
	}
	f.wantText(r.Logs(), words...)
}

func (f *fleet) check(err error) {
	f.t.Helper()
	controlplane.Must(f.t, err)
}

func (f *fleet) wantText(text string, parts ...string) {
	f.t.Helper()
	controlplane.WantText(f.t, text, parts...)
}

func (f *fleet) key(name string) string {
	return controlplane.WorkerPoolKey(f.prefix, metav1.NamespaceDefault, name)
}

func (f *fleet) recordKey(path string) string {
	return f.prefix + "/_storageversion/" + v1.SchemeGroupVersion.Group + "/" + path
}

func (f *fleet) raw(key string) string { return string(f.host.Etcd.Value(f.t, key)) }

func (f *fleet) put(key, value string) {
	f.t.Helper()
	_, err := f.host.Etcd.Client.Put(f.t.Context(), key, value)
	f.check(err)
}

func (f *fleet) wantStoredAs(name, apiVersion string) {
	f.t.Helper()
	var stored metav1.TypeMeta
	f.check(json.Unmarshal([]byte(f.raw(f.key(name))), &stored))
	if stored.APIVersion != apiVersion {
		f.t.Fatalf("etcd holds %s as %s, want %s", name, stored.APIVersion, apiVersion)
	}
}

func newPool(name string) *v1beta1.WorkerPool {
	return &v1beta1.WorkerPool{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1beta1.WorkerPoolSpec{Image: "worker:1"}}
}

func (r *replica) create(pool *v1beta1.WorkerPool) *v1beta1.WorkerPool {
	r.t.Helper()
	created, err := r.pools.Create(r.t.Context(), pool, metav1.CreateOptions{})
	r.check(err)
	return created
}

func (r *replica) get(name string) *v1beta1.WorkerPool {
	r.t.Helper()
	pool, err := r.pools.Get(r.t.Context(), name, metav1.GetOptions{})
	r.check(err)
	return pool
}

func (r *replica) fetch(path string) controlplane.Response {
	r.t.Helper()
	response, err := controlplane.Get(r.t, r.Config(), path)
	r.check(err)
	return response
}

type status = v1beta1.StorageRecordStatus

func (r *replica) waitRecord(what string, holds func(status) bool) (found status) {
	r.t.Helper()
	controlplane.Eventually(r.t, what, func() error {
		record, err := r.api.StorageRecords().Get(r.t.Context(), "workerpools", metav1.GetOptions{})
		if found = record.Status; err == nil && !holds(found) {
			err = fmt.Errorf("the record is %+v", found)
		}
		return err
	})
	return found
}

func (r *replica) waitReason(kind, reason string) status {
	r.t.Helper()
	return r.waitRecord(kind+" for the reason "+reason, func(s status) bool {
		c := meta.FindStatusCondition(s.Conditions, kind)
		return c != nil && c.Reason == reason
	})
}

func (r *replica) waitMigrated(encoding string) status {
	r.t.Helper()
	return r.waitRecord("a migration to "+encoding, func(s status) bool {
		return slices.Equal(s.PersistedVersions, []string{encoding}) && meta.IsStatusConditionTrue(s.Conditions, "Migrated")
	})
}

// documented returns the lines of the shell blocks under a heading of a page in docs.
func (f *fleet) documented(page, heading string) []string {
	f.t.Helper()
	_, section, _ := strings.Cut(controlplane.ReadFile(f.t, "docs", page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var lines []string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(section, -1) {
		lines = append(lines, strings.Split(block[1], "\n")...)
	}
	if len(lines) == 0 {
		f.t.Fatalf("%s has no commands under %q", page, heading)
	}
	return lines
}

// shell runs a line as an administrator would, in the repository's root.
func (f *fleet) shell(line string, env ...string) string {
	f.t.Helper()
	path := slices.Concat(f.path, []string{filepath.Dir(controlplane.Kubectl(f.t, f.host.Minor)), os.Getenv("PATH")})
	command := exec.CommandContext(f.t.Context(), "sh", "-c", strings.ReplaceAll(line, "--timeout=1h", "--timeout="+controlplane.Timeout.String()))
	command.Dir = controlplane.Root(f.t)
	command.Env = append(env, "PATH="+strings.Join(path, ":"), "KUBECONFIG="+f.host.Kubeconfig, "HOME="+f.t.TempDir())
	output, err := command.CombinedOutput()
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}
