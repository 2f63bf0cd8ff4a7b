package storageversion

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/util/cert"
)

// listen gives the replica a port, and returns its address.
func (r *replica) listen() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.check(err)
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	r.check(err)
	content, err := dynamiccertificates.NewStaticCertKeyContent("test", certificate, key)
	r.check(err)
	r.secureServing = &server.SecureServingInfo{Listener: listener, Cert: content}
	return listener.Addr().String()
}

func TestFirstScanAnswersProbesAndThenHandsOverThePort(t *testing.T) {
	f := newFleet(t)
	f.put(f.objectKey("a"), storedWidget(stable, "a", `{}`))
	r := f.replica("1.1", byDefault)
	r.etcdOptions.EnableWatchCache = false
	address := r.listen()
	f.check(r.build())
	r.serveDiscovery(widgetsResource)
	scan := f.newGate()
	r.gates.onRead = func(response *clientv3.GetResponse) error {
		if len(response.Kvs) > 0 && string(response.Kvs[0].Key) == f.objectKey("a") {
			scan.pass()
		}
		return nil
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	defer client.CloseIdleConnections()
	wantCode := func(path string, want int) {
		t.Helper()
		response, err := client.Get("https://" + address + path)
		f.check(err)
		f.check(response.Body.Close())
		if response.StatusCode != want {
			t.Errorf("%s: got %d", path, response.StatusCode)
		}
	}

	r.run()
	scan.wait()
	wantCode("/livez", http.StatusOK)
	wantCode("/readyz", http.StatusServiceUnavailable)
	wantCode("/apis/"+stable+"/widgets", http.StatusServiceUnavailable)
	if r.served() {
		t.Error("the server runs already")
	}
	scan.open()
	r.waitServing()
	stop := make(chan struct{})
	_, stopped, err := r.secureServing.Serve(http.NotFoundHandler(), time.Second, stop)
	f.check(err)
	wantCode("/livez", http.StatusNotFound)
	close(stop)
	<-stopped
}

func TestFirstScanReadsManyObjectsAtOnce(t *testing.T) {
	f := newFleetWithQuota(t, 0)
	for batch := range 50 {
		var puts []clientv3.Op
		for i := range 100 {
			name := fmt.Sprint(batch, "-", i)
			puts = append(puts, clientv3.OpPut(f.objectKey(name), storedWidget(stable, name, `{"count":1}`)))
		}
		f.check(errorOf(f.etcd.Txn(t.Context()).Then(puts...).Commit()))
	}
	f.put(f.objectKey("last"), storedWidget(stable, "last", `{"color":"red"}`))
	r := f.replica("1.2", byDefault)
	r.etcdOptions.EnableWatchCache = false
	reads := r.countReads(f.objectKey(""))
	joining := r.holdBefore("members/")
	r.run()
	joining.wait()
	if reads.Load() > 15 {
		t.Errorf("5,001 objects took %d reads", reads.Load())
	}
	wantText(t, "the state", f.raw(f.stateKey()), `"persistedFields":["`+color)
	joining.open()
}

func TestRefusedStartReleasesThePortAndTheGoroutines(t *testing.T) {
	f := &fleet{t: t, etcd: etcd, prefix: "/refused"}
	f.start("1.1", byDefault).stop()
	before := goleak.IgnoreCurrent()
	r := f.replica("1.0", byDefault)
	address := r.listen()
	f.check(r.build())
	r.serveDiscovery(widgetsResource)
	r.run().wantRefusal(stable)
	if connection, err := net.Dial("tcp", address); err == nil {
		t.Errorf("the port is open: %v", connection.Close())
	}
	f.wantNoLeaks(before)
}

func TestServerThatReplacedTheHandlerChainIsRefused(t *testing.T) {
	r := newFleet(t).replica("1.1", byDefault)
	r.listen()
	r.run().wantRefusal("BuildHandlerChainFunc")
}

func TestDryRunIsCheckedIfAdmissionIsAppliedLater(t *testing.T) {
	r := newFleet(t).replica("1.1", byDefault)
	r.check(r.build())
	r.config.AdmissionControl = admission.NewHandler()
	r.serveDiscovery(widgetsResource)
	if !r.config.AdmissionControl.Handles(admission.Update) {
		t.Error("the server's own admission chain replaced the check")
	}
}

func TestWaitForEtcdCanBeCancelled(t *testing.T) {
	f := newFleet(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	f.check(err)
	defer func() { f.check(silent.Close()) }()
	r := f.replica("1.1", byDefault)
	r.etcdOptions.StorageConfig.Transport.ServerList = []string{"http://" + silent.Addr().String()}
	r.run().stop() // An attempt that ran out would be an error.
}

func TestKeeperGoesOnCompactingAfterAnotherStops(t *testing.T) {
	f := newFleetWithQuota(t, 0)
	start := func() *replica {
		r := f.replica("1.1", byDefault)
		r.etcdOptions.StorageConfig.CompactionInterval = 100 * time.Millisecond
		return r.run().waitServing()
	}
	first, _ := start(), start()
	first.stop()
	revision := f.put("/marker", "")
	f.eventually("a compaction", func() bool {
		return errors.Is(errorOf(f.etcd.Get(t.Context(), "/marker", clientv3.WithRev(revision))), rpctypes.ErrCompacted)
	})
}

func TestReplicaExitsIfEtcdWasRestoredButNotIfItRestarted(t *testing.T) {
	for name, writesSince := range map[string]int{"the revision went back": 0, "new writes have passed it": 30} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fleet{t: t, prefix: "/fleet"}
			dir := f.tempDir()
			stop := f.startEtcd(dir+"/data", dir+"/socket", 0)
			r := f.start("1.1", byDefault)
			stop()
			f.check(os.CopyFS(dir+"/backup", os.DirFS(dir+"/data")))
			stop = f.startEtcd(dir+"/data", dir+"/socket", 0)
			f.eventually("a write", func() bool { return r.create(t.Context(), "lost", `{}`) == nil })
			r.waitListed("lost")
			stop()

			stop = f.startEtcd(dir+"/backup", dir+"/elsewhere", 0)
			for i := range writesSince {
				f.put(fmt.Sprint("/other/", i), "")
			}
			stop()
			f.startEtcd(dir+"/backup", dir+"/socket", 0)
			r.wantRefusal("restore")
		})
	}
}

func TestUnknownFieldCostsOtherReadsNothing(t *testing.T) {
	f := newFleet(t)
	r := f.replica("1.1", byDefault)
	r.etcdOptions.EnableWatchCache = false
	recordReads := r.countReads("/state/")
	r.run().waitServing()
	f.put(f.objectKey("odd"), storedWidget(stable, "odd", `{"unknown":1}`))
	f.check(r.get("odd"))
	f.waitReason("FieldsKnown", "UnknownFields")

	const rounds = 50
	before := recordReads.Load()
	for i := range rounds {
		f.check(r.create(t.Context(), fmt.Sprint(i), `{}`))
		f.check(errors.Join(r.get(fmt.Sprint(i)), r.get("odd")))
		if list, err := r.list(); err != nil || !strings.Contains(list, "odd") {
			t.Fatal(list, err)
		}
	}
	if reads := recordReads.Load() - before; reads > rounds/2 { // The replica also reads it now and then.
		t.Errorf("the record was read %d times", reads)
	}
}
