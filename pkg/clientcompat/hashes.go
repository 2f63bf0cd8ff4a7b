package clientcompat

import (
	"net/http"
	"strings"
)

// withoutHashRedirects answers a request for an OpenAPI v3 document under an outdated hash with the current document.
// k8s.io/apiserver answers with a redirect, which kube-apiserver turns into 502. kube-apiserver advertises the old hash
// for up to a minute after a rollout, and kubectl 1.38 then cannot apply or explain an object.
func withoutHashRedirects(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/openapi/v3/") || !r.URL.Query().Has("hash") {
			next.ServeHTTP(w, r)
			return
		}
		first := &redirectDiscarder{ResponseWriter: w}
		next.ServeHTTP(first, r)
		if !first.redirected {
			return
		}
		for _, header := range []string{"Location", "Content-Type", "Etag", "Vary"} {
			w.Header().Del(header)
		}
		// A client that cached this response would keep one document under the hash of another.
		w.Header().Set("Cache-Control", "no-store")
		r = r.Clone(r.Context())
		query := r.URL.Query()
		query.Del("hash")
		r.URL.RawQuery = query.Encode()
		next.ServeHTTP(w, r)
	})
}

// redirectDiscarder passes on any response except a permanent redirect.
type redirectDiscarder struct {
	http.ResponseWriter
	redirected bool
}

func (w *redirectDiscarder) WriteHeader(code int) {
	w.redirected = code == http.StatusMovedPermanently
	if !w.redirected {
		w.ResponseWriter.WriteHeader(code)
	}
}

func (w *redirectDiscarder) Write(data []byte) (int, error) {
	if w.redirected {
		return len(data), nil
	}
	return w.ResponseWriter.Write(data)
}
