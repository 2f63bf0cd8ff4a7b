package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestCallersWithoutPermissionAreRefused(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		direct := c.server.Config()
		badToken := rest.AnonymousClientConfig(direct)
		badToken.BearerToken = "not-a-token"
		nobody := c.CA.Client(t, "nobody")
		for caller, test := range map[string]struct {
			config *rest.Config
			code   int
		}{
			"anonymous, direct":                      {rest.AnonymousClientConfig(direct), http.StatusForbidden},
			"anonymous, through the host":            {rest.AnonymousClientConfig(c.Config()), http.StatusForbidden},
			"no role, direct":                        {controlplane.WithCert(direct, nobody), http.StatusForbidden},
			"no role, through the host":              {controlplane.WithCert(c.Config(), nobody), http.StatusForbidden},
			"a bad token":                            {badToken, http.StatusUnauthorized},
			"the proxy's name from the cluster's CA": {controlplane.WithCert(direct, c.CA.Client(t, controlplane.FrontProxyUser)), http.StatusForbidden},
			"the proxy's name from an unknown CA":    {withUnknownCA(t, direct), http.StatusUnauthorized},
		} {
			for _, forge := range []bool{false, true} {
				header := http.Header{"Content-Type": {"application/json"}}
				if forge {
					header.Set("X-Remote-User", "admin")
					header.Set("X-Remote-Group", "system:masters")
				}
				body := strings.NewReader(`{"metadata": {"name": "a"}, "spec": {"template": {"image": "i"}}}`)
				response, err := controlplane.Do(t, test.config, http.MethodPost, c.poolsPath(), header, body)
				must(t, err)
				equal(t, fmt.Sprintf("create by %s, forged headers %t", caller, forge), response.Code, test.code)
				response, err = controlplane.Do(t, test.config, http.MethodGet, "/skewz", header, nil)
				must(t, err)
				equal(t, fmt.Sprintf("/skewz by %s, forged headers %t", caller, forge), response.Code, test.code)
			}
		}
		equal(t, "stored", c.stored(t, "a"), "")
	})
}

func withUnknownCA(t *testing.T, config *rest.Config) *rest.Config {
	return controlplane.WithCert(config, controlplane.NewCA(t, "front-proxy").Client(t, controlplane.FrontProxyUser))
}

func TestHostDecidesWhatATokenMayDo(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		c.Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: ServiceAccount
metadata: {name: reader, namespace: %[1]s}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader, namespace: %[1]s}
rules: [{apiGroups: [skewsafe.example.com], resources: [workerpools], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader, namespace: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects: [{kind: ServiceAccount, name: reader, namespace: %[1]s}]
`, c.namespace))
		c.create(t, newPool("a"))
		config := c.TokenConfig(t, c.namespace, "reader")
		for _, config.Host = range []string{c.Config().Host, c.server.Config().Host} {
			pools := versioned.NewForConfigOrDie(config).SkewsafeV1().WorkerPools(c.namespace)
			controlplane.Eventually(t, "the role to apply at "+config.Host, func() error {
				_, err := pools.Get(t.Context(), "a", metav1.GetOptions{})
				return err
			})
			refused(t, "a delete at "+config.Host, pools.Delete(t.Context(), "a", metav1.DeleteOptions{}), metav1.StatusReasonForbidden)
		}
	})
}
