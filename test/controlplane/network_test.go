package controlplane

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"
)

func TestProxyCutsAndRestores(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok")
	}))
	defer backend.Close()
	proxy := StartProxy(t, loopback(FreePort(t)), backend.Listener.Addr().String())
	config := &rest.Config{Host: "http://" + proxy.Addr()}
	Must(t, getOK(t, config, "/"))
	proxy.Cut()
	if getOK(t, config, "/") == nil {
		t.Error("a request passed a cut proxy")
	}
	proxy.Restore()
	Must(t, getOK(t, config, "/"))
}
