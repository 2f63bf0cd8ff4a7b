package storage

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// splitService is a Service that happens to send each request for one object to one replica, and the rest to another.
type splitService struct {
	*httptest.Server
	getsTo atomic.Pointer[replica]
	gets   atomic.Int64
}

func (s *splitService) Addr() string { return s.Listener.Addr().String() }

func (f *fleet) startSplitService(object string, others *replica) *splitService {
	transport, err := rest.TransportFor(others.Config())
	f.check(err)
	serving := f.host.CA.Serving(f.t, "apiserver.skewsafe.svc")
	certificate, err := tls.X509KeyPair(serving.Cert, serving.Key)
	f.check(err)
	s := &splitService{}
	quiet := log.New(io.Discard, "", 0)
	s.Server = httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			target := others
			if strings.HasSuffix(r.In.URL.Path, object) {
				target = s.getsTo.Load()
				s.gets.Add(1)
			}
			r.SetURL(&url.URL{Scheme: "https", Host: target.Addr()})
		},
	})
	s.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	s.Config.ErrorLog = quiet
	s.StartTLS()
	f.t.Cleanup(func() {
		_ = s.Listener.Close()
		s.CloseClientConnections()
	})
	return s
}

// The shed is older than the adoption of the library, so it is not gated, and an old replica runs beside it.
func TestGarbageCollectorSparesTheDependentsOfAResourceThatAnOldReplicaLacks(t *testing.T) {
	t.Parallel()
	f := fleetOn(t, controlplane.StartHost(t, "1.25"))
	stockNext := f.garden(gardenNext, "--stock")
	var shed metav1.PartialObjectMetadata
	created := stockNext.want(http.StatusCreated, http.MethodPost, ops+"/sheds", gardenObject("s", `{}`))
	f.check(json.Unmarshal([]byte(created), &shed))
	stockNext.Stop(t)

	service := f.startSplitService("/sheds/s", f.garden(gardenNext))
	service.getsTo.Store(f.garden(gardenOld))
	f.host.Register(t, service, "v1.ops.garden.example.com")
	f.host.StartControllerManager(t, "--controllers=garbagecollector")

	// The second owner does not exist, which makes the garbage collector ask about both.
	configMaps := f.host.Client.CoreV1().ConfigMaps(metav1.NamespaceDefault)
	dependent := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "tools", OwnerReferences: []metav1.OwnerReference{
		{APIVersion: shed.APIVersion, Kind: shed.Kind, Name: shed.Name, UID: shed.UID},
		{APIVersion: "v1", Kind: "ConfigMap", Name: "gone", UID: "gone"},
	}}}
	f.check(errorOf(configMaps.Create(t.Context(), dependent, metav1.CreateOptions{})))
	exists := func() error { return errorOf(configMaps.Get(t.Context(), dependent.Name, metav1.GetOptions{})) }
	controlplane.Eventually(t, "the collector to ask the old replica again and again", func() error {
		if f.check(exists()); service.gets.Load() < 4 {
			return errors.New("it has not")
		}
		return nil
	})

	service.getsTo.Store(f.garden(gardenOld, "--stock"))
	controlplane.Eventually(t, "the 404 of a stock replica to cost the ConfigMap", func() error {
		if err := exists(); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it exists"), err)
		}
		return nil
	})
}
