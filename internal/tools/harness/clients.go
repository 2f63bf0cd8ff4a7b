package harness

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// WithCert returns a copy of config whose only credential is that certificate, such as host.CA.Client(t, "alice").
func WithCert(config *rest.Config, user KeyPair) *rest.Config {
	config = rest.AnonymousClientConfig(config)
	config.CertData = user.Cert
	config.KeyData = user.Key
	return config
}

// TokenConfig returns a client configuration with a token of an existing ServiceAccount.
func (h *Host) TokenConfig(t T, namespace, name string) *rest.Config {
	t.Helper()
	request := &authenticationv1.TokenRequest{}
	request.Spec.ExpirationSeconds = new(int64(365 * 24 * 3600))
	accounts := h.Client.CoreV1().ServiceAccounts(namespace)
	token, err := accounts.CreateToken(t.Context(), name, request, metav1.CreateOptions{})
	Must(t, err)
	config := rest.AnonymousClientConfig(h.Config())
	config.BearerToken = token.Status.Token
	return config
}

// WriteKubeconfig writes config to a file that is removed when t ends, and returns its path.
func WriteKubeconfig(t T, config *rest.Config) string {
	t.Helper()
	const name = "skewsafe"
	cluster := &clientcmdapi.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData}
	user := &clientcmdapi.AuthInfo{
		Token:                 config.BearerToken,
		ClientCertificateData: config.CertData,
		ClientKeyData:         config.KeyData,
	}
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	Must(t, err)
	return writeFile(t, TempDir(t), "kubeconfig-*", data)
}

// Response is a whole HTTP response.
type Response struct {
	Code   int
	Header http.Header
	Body   string
}

// Get fetches a path, with no retry. Any status code is an answer, not an error.
func Get(t T, config *rest.Config, path string) (Response, error) {
	return Do(t, config, http.MethodGet, path, nil, nil)
}

// Do is Get for any request.
func Do(t T, config *rest.Config, method, path string, header http.Header, body io.Reader) (Response, error) {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return Response{}, err
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, config.Host+path, body)
	if err != nil {
		return Response{}, err
	}
	if header != nil {
		request.Header = header
	}
	response, err := client.Do(request)
	if err != nil {
		return Response{}, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	return Response{Code: response.StatusCode, Header: response.Header, Body: string(data)}, err
}

// GetOK fetches a path, and returns an error unless the status code is 200.
func GetOK(t T, config *rest.Config, path string) error {
	response, err := Get(t, config, path)
	if err == nil && response.Code != http.StatusOK {
		return fmt.Errorf("GET %s: %d: %s", path, response.Code, response.Body)
	}
	return err
}
