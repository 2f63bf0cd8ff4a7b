package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/server"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	servercompatibility "k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
	"github.com/skewsafe/skewsafe/test/evolution/plan"
	"github.com/skewsafe/skewsafe/test/evolution/widgets"
	"github.com/skewsafe/skewsafe/test/minimal"
)

// settings are a replica's flags.
type settings struct {
	prefix string
	// minimum is nil for the default.
	minimum    *build
	watchCache bool
}

// replica is a whole apiserver in this process, without a listener.
type replica struct {
	*build
	settings
	w       *world
	handler http.Handler
	cancel  context.CancelFunc
	exited  chan struct{}
	// err is the reason why it has exited.
	err error
}

// start returns once the replica is ready, or has refused to start.
func (w *world) start(b *build, s settings) (*replica, error) {
	ctx, cancel := context.WithCancel(w.t.Context())
	w.t.Cleanup(cancel)
	api := b.api()
	etcd := serveroptions.NewEtcdOptions(storagebackend.NewDefaultConfig(s.prefix, w.storageCodec(b)))
	etcd.StorageConfig.Transport.ServerList = w.etcd.URLs()
	etcd.StorageConfig.CompactionInterval = 0
	etcd.StorageConfig.CountMetricPollPeriod = 0
	etcd.EnableWatchCache = s.watchCache
	config := minimal.NewConfig(b.scheme)
	config.ExternalAddress = "127.0.0.1:443"
	config.LoopbackClientConfig = &rest.Config{}
	config.EffectiveVersion = servercompatibility.DefaultBuildEffectiveVersion()
	config.RESTOptionsGetter = etcd.CreateRESTOptionsGetter(
		&serveroptions.SimpleStorageFactory{StorageConfig: etcd.StorageConfig}, nil)

	options := storageversion.NewOptions()
	options.MigrationQPS = 0
	if s.minimum != nil {
		options.MinCompatibilityVersion = s.minimum.Number()
	}
	keeper, err := options.NewFromHistory(config, etcd, api)
	if err != nil {
		return nil, err
	}
	generic, err := config.Complete().New("widgetry", server.NewEmptyDelegate())
	w.must(err)
	group := server.NewDefaultAPIGroupInfo(widgets.Kind.Group, b.scheme, metav1.ParameterCodec,
		serializer.NewCodecFactory(b.scheme))
	w.must(minimal.Install(generic, config.RESTOptionsGetter, group, minimal.Kinds{widgets.Kind.Kind: b.Subresources}))
	prepared := generic.PrepareRun()

	r := &replica{build: b, settings: s, w: w, handler: generic.Handler, cancel: cancel, exited: make(chan struct{})}
	go func() {
		defer close(r.exited)
		defer generic.Destroy()
		r.err = keeper.Run(ctx, func(ctx context.Context) error {
			_, _, err := prepared.NonBlockingRunWithContext(ctx, 0)
			<-ctx.Done()
			return err
		})
	}()
	w.await(plan.Stuck, func() error {
		if !r.running() {
			return nil
		}
		return r.send(request{method: http.MethodGet, path: "/readyz"}).err()
	})
	if !r.running() {
		return nil, errors.Join(errors.New("it exited"), r.err)
	}
	return r, nil
}

func (w *world) storageCodec(b *build) runtime.Codec {
	mediaType := runtime.ContentTypeJSON
	if w.plan.Protobuf {
		mediaType = runtime.ContentTypeProtobuf
	}
	codecs := serializer.NewCodecFactory(b.scheme)
	info, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), mediaType)
	version := schema.GroupVersion{Group: widgets.Kind.Group, Version: b.Versions[len(b.Versions)-1]}
	decoder := codecs.UniversalDeserializer()
	return codecs.CodecForVersions(info.Serializer, decoder, version, runtime.InternalGroupVersioner)
}

func (r *replica) running() bool {
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

func (r *replica) stop() {
	r.cancel()
	<-r.exited
	if r.err != nil {
		r.w.fail(plan.NeedlessRefusal, "a running replica of %s exited: %v", r.Number(), r.err)
	}
}

type request struct {
	method, path, contentType string
	body                      document
}

type response struct {
	*httptest.ResponseRecorder
	request request
}

// widgetsPath returns the path of the collection, an object or a subresource.
func widgetsPath(version string, parts ...string) string {
	return path.Join("/apis", widgets.Kind.Group, version, "widgets", path.Join(parts...))
}

func (r *replica) send(q request) response {
	var body []byte
	if q.body != nil {
		var err error
		body, err = json.Marshal(q.body)
		r.w.must(err)
	}
	httpRequest := httptest.NewRequestWithContext(r.w.t.Context(), q.method, q.path, bytes.NewReader(body))
	httpRequest.Header.Set("Content-Type", q.contentType)
	answer := response{httptest.NewRecorder(), q}
	r.handler.ServeHTTP(answer, httpRequest)
	return answer
}

// retry repeats the request that prepare returns while a client would: a migration causes conflicts, and a watch cache
// that is filling causes 429.
func (r *replica) retry(prepare func() request) (answer response) {
	r.w.await(plan.Stuck, func() error {
		if !r.running() {
			r.stop()
		}
		switch answer = r.send(prepare()); answer.Code {
		case http.StatusConflict, http.StatusTooManyRequests, http.StatusServiceUnavailable:
			return answer.err()
		}
		return nil
	})
	return answer
}

func (r *replica) do(q request) response { return r.retry(func() request { return q }) }

// get returns an object or a list.
func (r *replica) get(path string) document {
	answer := r.do(request{method: http.MethodGet, path: path})
	if err := answer.err(); err != nil {
		r.w.fail(plan.CannotRead, "%s: %v", r.Number(), err)
	}
	return r.w.parse(answer)
}

func (w *world) parse(answer response) document {
	var d document
	w.must(json.Unmarshal(answer.Body.Bytes(), &d))
	return d
}

func (a response) err() error {
	if a.Code < http.StatusMultipleChoices {
		return nil
	}
	return fmt.Errorf("%s %s: %d %s", a.request.method, a.request.path, a.Code, a.Body)
}
