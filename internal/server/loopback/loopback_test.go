package loopback

import (
	"net"
	"net/http"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/kubernetes"
)

func TestLoopbackClientVerifiesTheServerAndSendsItsToken(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	serving := options.NewSecureServingOptions().WithLoopback()
	var err error
	serving.Listener, err = net.Listen("tcp", "127.0.0.1:0")
	must(err)
	config := &server.Config{}
	must(ApplyTo(serving, config))
	echo := func(w http.ResponseWriter, req *http.Request) {
		_, _ = w.Write([]byte(req.Header.Get("Authorization")))
	}
	_, _, err = config.SecureServing.Serve(http.HandlerFunc(echo), time.Second, t.Context().Done())
	must(err)

	client := config.LoopbackClientConfig
	got, err := kubernetes.NewForConfigOrDie(client).RESTClient().Get().DoRaw(t.Context())
	must(err)
	if client.Insecure || client.BearerToken == "" || string(got) != "Bearer "+client.BearerToken {
		t.Errorf("the server got %q from %v", got, client)
	}
}
