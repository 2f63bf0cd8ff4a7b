package apiserver_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/apiserver"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
)

// startServer runs a server in this process, on an embedded etcd in dir, until stop is called or the test ends.
// It needs no cluster, because it turns off all that is read from kube-apiserver. Storage, conversion, defaulting,
// validation and the server's own admission plugins are the real ones.
func startServer(t *testing.T, dir string, flags ...string) (client versioned.Interface, stop func()) {
	t.Helper()
	options := apiserver.NewOptions()
	flagSet := pflag.NewFlagSet("server", pflag.ContinueOnError)
	options.AddFlags(flagSet)
	check(t, flagSet.Parse(append([]string{
		"--embedded-etcd-dir=" + filepath.Join(dir, "etcd"),
		"--cert-dir=" + filepath.Join(dir, "certificates"),
		"--kubeconfig=" + emptyCluster(t),
		"--enable-priority-and-fairness=false",
		"--storage-version-publishing=off",
		"--disable-admission-plugins=NamespaceLifecycle,MutatingAdmissionWebhook,ValidatingAdmissionWebhook," +
			"MutatingAdmissionPolicy,ValidatingAdmissionPolicy",
	}, flags...)))
	options.Recommended.Authentication = nil
	options.Recommended.Authorization = nil
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	options.Recommended.SecureServing.Listener = listener
	check(t, options.Complete())
	check(t, options.Validate())

	config, err := options.Config(t.Context())
	check(t, err)
	server, err := config.Complete().New()
	check(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		defer cancel()
		if err := server.Run(ctx); err != nil {
			t.Errorf("running the server: %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)

	client = versioned.NewForConfigOrDie(server.GenericAPIServer.LoopbackClientConfig)
	eventually(ctx, t, func(ctx context.Context) error {
		return client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
	return client, stop
}

// emptyCluster returns the kubeconfig of a stand-in for kube-apiserver that serves nothing.
func emptyCluster(t *testing.T) string {
	t.Helper()
	cluster := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(cluster.Close)
	file := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"empty": {Server: cluster.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"empty": {Cluster: "empty"}},
		CurrentContext: "empty",
	}, file))
	return file
}

func eventually(ctx context.Context, t *testing.T, try func(context.Context) error) {
	t.Helper()
	var last error
	succeeded := func(ctx context.Context) (bool, error) {
		last = try(ctx)
		return last == nil, nil
	}
	if err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 2*time.Minute, true, succeeded); err != nil {
		t.Fatalf("%v: %v", err, last)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPool(name string) *v1.WorkerPool {
	return &v1.WorkerPool{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.WorkerPoolSpec{Template: v1.WorkerTemplate{Image: "worker:1"}},
	}
}

func TestPoolIsValidatedDefaultedAndConverted(t *testing.T) {
	client, _ := startServer(t, t.TempDir())
	pools := client.SkewsafeV1().WorkerPools("default")

	if _, err := pools.Create(t.Context(), newPool("No_Good"), metav1.CreateOptions{}); !apierrors.IsInvalid(err) {
		t.Errorf("creating a pool with a bad name: got %v", err)
	}
	_, err := pools.Create(t.Context(), newPool("p"), metav1.CreateOptions{})
	check(t, err)
	beta, err := client.SkewsafeV1beta1().WorkerPools("default").Get(t.Context(), "p", metav1.GetOptions{})
	check(t, err)
	if *beta.Spec.Size != 1 || beta.Spec.Image != "worker:1" {
		t.Errorf("as v1beta1 the pool has size %d and image %q", *beta.Spec.Size, beta.Spec.Image)
	}
}
