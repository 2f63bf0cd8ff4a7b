package storage

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// fault is one row of the table in docs/reliability.md.
type fault struct {
	name      string
	etcdFlags []string
	// oursFlags are for the first start of our server.
	oursFlags []string
	// before runs ahead of the server's first start, and inject once it serves.
	before, inject func(*subject)
	// stockFails and oursFails name the probes that fail. All others must pass.
	stockFails, oursFails string
	// why is the reason for which safety requires ours to serve less.
	why string
}

const (
	needEtcd   = "ready, get, list, create, update, delete, delete collection"
	needList   = "list, cached list, watch, delete collection"
	everything = "ready, get, list, cached list, watch, create, update, delete, delete collection"
	targetJSON = `{"kind":"WorkerPool","apiVersion":"skewsafe.example.com/%s","metadata":{"name":"target","namespace":"default","uid":"1"},%s}`
	plainSpec  = `"spec":{"replicas":1,"template":{"image":"i"}`
	betaSpec   = `"spec":{"size":1,"image":"i"}`
)

var smallQuota = []string{"--quota-backend-bytes=4194304"}

var faults = []fault{
	{name: "None"},
	{name: "etcd is full", etcdFlags: smallQuota, inject: (*subject).fill, stockFails: "create, update", oursFails: "create, update"},
	{name: "etcd is full, and the server restarts", etcdFlags: smallQuota, stockFails: "create, update", oursFails: "create, update",
		inject: func(s *subject) {
			s.fill()
			s.Stop(s.t)
			s.Restart(s.t)
		}},
	{name: "etcd is full at the first start", etcdFlags: smallQuota, before: (*subject).fill, stockFails: "create, update", oursFails: "create, update"},
	{name: "etcd is unreachable", inject: func(s *subject) { s.link.Cut() }, stockFails: needEtcd, oursFails: needEtcd},
	{name: "etcd was unreachable for longer than a lease", inject: func(s *subject) {
		s.link.Cut()
		s.revokeLeases()
		s.link.Restore()
	}},
	{name: "etcd takes half a second for each answer", inject: func(s *subject) { s.link.SetDelay(250 * time.Millisecond) }},
	{name: "etcd was compacted past every watch", inject: func(s *subject) {
		s.link.Cut()
		s.putTarget("v1", plainSpec+`}`)
		response, err := s.etcd.Client.Put(s.t.Context(), "/last", "")
		s.check(err)
		s.check(errorOf(s.etcd.Client.Compact(s.t.Context(), response.Header.Revision, clientv3.WithCompactPhysical())))
		s.link.Restore()
	}},
	{name: "etcd was restored from a backup, under the running server", inject: (*subject).restoreEtcd},
	{name: "An object fits only without managedFields", inject: func(s *subject) { s.newObject = largePool(12_000) }},
	{name: "An object is larger than etcd accepts", inject: func(s *subject) { s.newObject = largePool(25_000) }, stockFails: "create", oursFails: "create"},
	{name: "An object cannot be decoded", stockFails: needList, oursFails: needList,
		inject: func(s *subject) { s.put(s.key("broken"), "?") }},
	{name: "An object has a field that was removed before the first start", before: func(s *subject) { s.putTarget("v1", plainSpec+`,"ancient":1}`) }},
	{name: "An object gets an unknown field", inject: func(s *subject) { s.putTarget("v1", plainSpec+`,"recent":1}`) }},
	{name: "An object gets an unknown field, in another version than the storage version", oursFails: "update",
		inject: func(s *subject) { s.putTarget("v1beta1", `"spec":{"size":1,"image":"i","recent":1}`) },
		why:    "Stock drops the field. Ours cannot convert it, so it refuses until an annotation accepts the loss."},
	{name: "An object has an unknown version at the first start", stockFails: needList, oursFails: everything,
		before: func(s *subject) {
			s.put(s.key("future"), `{"kind":"WorkerPool","apiVersion":"skewsafe.example.com/v2"}`)
		},
		why: "This is a rollback too far. Ours exits with instructions, so that the rollout stops while newer replicas still serve."},
	{name: "Two upgrades never become ready for lack of RBAC, and are rolled back", oursFlags: []string{emulate("1.0")},
		before: func(s *subject) { s.putTarget("v1beta1", betaSpec) }, inject: (*subject).failTwoUpgrades},
	{name: "An object gets an unknown field in each of 9,000 list elements", inject: (*subject).putLongList},
	{name: "Objects of 200 kB in an older version take over 60% of etcd's quota", etcdFlags: []string{"--quota-backend-bytes=16777216"},
		before: (*subject).putLargePools, inject: (*subject).waitForFirstRewrite},
}

// subject is one server, on an etcd of its own behind a link that can fail.
type subject struct {
	*replica
	etcd      *controlplane.Etcd
	link      *controlplane.Proxy
	newObject string
}

func largePool(labels int) string {
	var text strings.Builder
	for i := range labels {
		fmt.Fprintf(&text, `"label-%050d":"0123456789abcd",`, i)
	}
	return `{"metadata":{"generateName":"new-","labels":{` + text.String() + `"k":"v"}},"spec":{"image":"i"}}`
}

func (s *subject) put(key, value string) {
	s.check(errorOf(s.etcd.Client.Put(s.t.Context(), key, value)))
}

func (s *subject) putTarget(version, spec string) {
	s.put(s.key("target"), fmt.Sprintf(targetJSON, version, spec))
}

func (s *subject) fill() {
	controlplane.Eventually(s.t, "a full etcd", func() error {
		_, err := s.etcd.Client.Put(s.t.Context(), "/ballast", strings.Repeat("x", 500_000))
		if err == nil || !strings.Contains(err.Error(), "database space exceeded") {
			return fmt.Errorf("a put got %v", err) //nolint:errorlint // It may be nil.
		}
		return nil
	})
}

func (s *subject) revokeLeases() {
	leases, err := s.etcd.Client.Leases(s.t.Context())
	s.check(err)
	for _, lease := range leases.Leases {
		s.check(errorOf(s.etcd.Client.Revoke(s.t.Context(), lease.ID)))
	}
}

// restoreEtcd goes back to a copy of etcd's directory. As the etcd manual advises, the revision then moves past the
// last that clients saw, and what came before is compacted.
func (s *subject) restoreEtcd() {
	member := s.etcd.Members[0]
	backup := filepath.Join(s.t.TempDir(), "backup")
	member.Stop(s.t)
	s.check(os.CopyFS(backup, os.DirFS(member.DataDir())))
	member.Restart(s.t)
	controlplane.Eventually(s.t, "a write after the backup", func() error { return s.probes()["create"](s.t.Context()) })

	s.link.Cut()
	member.Kill()
	s.check(os.RemoveAll(member.DataDir()))
	s.check(os.Rename(backup, member.DataDir()))
	member.Restart(s.t)
	for range 50 {
		response, err := s.etcd.Client.Put(s.t.Context(), "/bump", "")
		s.check(err)
		s.check(errorOf(s.etcd.Client.Compact(s.t.Context(), response.Header.Revision)))
	}
	s.link.Restore()
}

func (s *subject) isStock() bool { return s.Program == controlplane.StockAPIServer }

// failTwoUpgrades replaces the server with two later releases in turn, which may only authenticate and authorize
// requests, and then restarts it.
func (s *subject) failTwoUpgrades() {
	const rbac = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: unready, namespace: skewsafe}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: unready}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: unready, namespace: skewsafe}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: unready, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: unready, namespace: skewsafe}]
`
	s.host.Apply(s.t, rbac)
	s.Stop(s.t)
	for _, release := range []string{"1.1", "1.2"} {
		options := s.ServerOptions
		options.ServiceAccount = "skewsafe/unready"
		if !s.isStock() {
			options.Flags = append(without(options.Flags, emulate("1.0")), emulate(release))
		}
		upgrade := s.startWith(options)
		upgrade.WaitUntil(s.t, "serving but not ready", func() error {
			if err := upgrade.Ready(s.t); !strings.Contains(fmt.Sprint(err), "[+]etcd ok") {
				return fmt.Errorf("/readyz got %v", err) //nolint:errorlint // It may be nil.
			}
			return nil
		})
		upgrade.Stop(s.t)
	}
	s.Restart(s.t)
	s.WaitReady(s.t)
}

func without(flags []string, flag string) []string {
	return slices.DeleteFunc(slices.Clone(flags), func(other string) bool { return other == flag })
}

func (s *subject) putLongList() {
	conditions := make([]string, 9000)
	for i := range conditions {
		conditions[i] = fmt.Sprintf(
			`{"type":"T%d","status":"True","lastTransitionTime":"2026-01-01T00:00:00Z","reason":"R","message":"","recent":1}`, i)
	}
	s.putTarget("v1", plainSpec+`},"status":{"conditions":[`+strings.Join(conditions, ",")+`]}`)
}

func (s *subject) putLargePools() {
	const pool = `{"kind":"WorkerPool","apiVersion":%q,"metadata":{"name":%q,"namespace":"default","annotations":{"a":%q}},%s}`
	for i := range 53 {
		name := fmt.Sprint("large-", i)
		s.put(s.key(name), fmt.Sprintf(pool, beta, name, strings.Repeat("x", 200_000), betaSpec))
	}
}

// waitForFirstRewrite compacts etcd, as a server does every five minutes, until our migration has made progress.
func (s *subject) waitForFirstRewrite() {
	if s.isStock() {
		return
	}
	controlplane.Eventually(s.t, "the first rewrite", func() error {
		response, err := s.etcd.Client.Put(s.t.Context(), "/last", "")
		s.check(err)
		s.check(errorOf(s.etcd.Client.Compact(s.t.Context(), response.Header.Revision)))
		if stored := s.etcd.Value(s.t, s.key("large-0")); strings.Contains(string(stored), beta) {
			return fmt.Errorf("etcd holds %.100s", stored)
		}
		return nil
	})
}

var probeNames = strings.Split(everything, ", ")

// probes are what clients do. The last is how a namespace is emptied.
func (s *subject) probes() map[string]func(context.Context) error {
	const pools = "/apis/skewsafe.example.com/v1beta1/namespaces/default/workerpools"
	client, err := rest.HTTPClientFor(s.Config())
	s.check(err)
	call := func(method, path, body, want string) func(context.Context) error {
		return func(ctx context.Context) error {
			request, err := http.NewRequestWithContext(ctx, method, s.Config().Host+path, strings.NewReader(body))
			s.check(err)
			request.Header.Set("Content-Type", "application/json")
			if method == http.MethodPatch {
				request.Header.Set("Content-Type", "application/merge-patch+json")
			}
			response, err := client.Do(request)
			if err != nil {
				return err
			}
			defer func() { _ = response.Body.Close() }()
			line, _ := bufio.NewReader(response.Body).ReadString('\n')
			if response.StatusCode >= http.StatusMultipleChoices || !strings.Contains(line, want) {
				return fmt.Errorf("%d %.300s", response.StatusCode, line)
			}
			return nil
		}
	}
	return map[string]func(context.Context) error{
		"ready":             call(http.MethodGet, "/readyz", "", "ok"),
		"get":               call(http.MethodGet, pools+"/target", "", "target"),
		"list":              call(http.MethodGet, pools, "", "target"),
		"cached list":       call(http.MethodGet, pools+"?resourceVersion=0", "", "target"),
		"watch":             call(http.MethodGet, pools+"?watch=true&resourceVersion=0", "", "ADDED"),
		"create":            call(http.MethodPost, pools, s.newObject, "new-"),
		"update":            call(http.MethodPatch, pools+"/target", `{"spec":{"size":7}}`, `"size":7`),
		"delete":            call(http.MethodDelete, pools+"/target", "", ""),
		"delete collection": call(http.MethodDelete, pools, "", ""),
	}
}

// check runs a program through the fault, and fails unless exactly the named probes fail.
func (c fault) check(t *testing.T, fails string, options controlplane.ServerOptions) {
	f := newFleet(t)
	s := &subject{replica: &replica{fleet: f}, newObject: largePool(0)}
	s.etcd = controlplane.StartEtcd(t, 1, append(c.etcdFlags, "--unsafe-no-fsync")...)
	s.link = controlplane.StartProxy(t, s.etcd.Members[0].Addr)
	s.putTarget("v1", plainSpec+`}`)
	if c.before != nil {
		c.before(s)
	}
	options.NoWait = true
	options.Flags = append(options.Flags, "--etcd-servers=http://"+s.link.Addr())
	s.replica = f.startWith(options)
	if fails == everything {
		s.Wait(t)
	} else {
		s.WaitReady(t)
	}
	if c.inject != nil {
		c.inject(s)
	}

	probes := s.probes()
	for _, name := range probeNames {
		wantFailure := slices.Contains(strings.Split(fails, ", "), name)
		controlplane.Eventually(t, fmt.Sprintf("%s to fail: %t", name, wantFailure), func() error {
			timeout := 20 * time.Second
			if wantFailure {
				timeout = 3 * time.Second
			}
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			err := probes[name](ctx)
			if (err != nil) != wantFailure {
				return fmt.Errorf("it got %v", err) //nolint:errorlint // It may be nil.
			}
			if wantFailure && c.etcdFlags != nil && !strings.Contains(err.Error(), "database space exceeded") {
				return fmt.Errorf("the error does not name the cause: %w", err)
			}
			return nil
		})
	}
}

func TestOursServesWhatStockServesUnderEachFault(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(controlplane.Root(t), "docs", "reliability.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range faults {
		less := slices.ContainsFunc(probeNames, func(name string) bool {
			return slices.Contains(strings.Split(c.oursFails, ", "), name) && !slices.Contains(strings.Split(c.stockFails, ", "), name)
		})
		if less != (c.why != "") {
			t.Errorf("%s: ours serves less than stock: %t, but the reason is %q", c.name, less, c.why)
		}
		row := fmt.Sprintf("| %s | %s | %s | %s |", c.name, c.stockFails, c.oursFails, c.why)
		if row = strings.Join(strings.Fields(strings.ReplaceAll(row, everything, "all")), " "); !strings.Contains(string(page), row) {
			t.Errorf("docs/reliability.md lacks the row: %s", row)
		}
		t.Run(c.name+"/stock", func(t *testing.T) {
			c.check(t, c.stockFails, controlplane.ServerOptions{
				Program: controlplane.StockAPIServer,
				Flags:   []string{"--disable-admission-plugins=MutatingAdmissionPolicy"}, // The shared host lacks it.
			})
		})
		t.Run(c.name+"/ours", func(t *testing.T) {
			c.check(t, c.oursFails, controlplane.ServerOptions{Flags: c.oursFlags})
		})
	}
}
