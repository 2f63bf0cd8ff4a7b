package integration

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestKubectl(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		kubectl := func(args string) string {
			t.Helper()
			return c.Kubectl(t, append(strings.Fields(args), "--namespace="+c.namespace)...)
		}
		example := func(version string) string {
			return filepath.Join(controlplane.Root(t), "artifacts", "examples", "workerpool-"+version+".yaml")
		}
		waitForSchemas(t, c)
		c.Kubectl(t, "create", "-n", c.namespace, "-f", example("v1beta1"))
		watch := controlplane.StartProcess(t, controlplane.Kubectl(t, c.Minor), "--kubeconfig="+c.Kubeconfig,
			"--cache-dir="+t.TempDir(), "-n", c.namespace, "get", "workerpools", "--watch", "--output-watch-events")
		waitForLog(t, watch, "ADDED", "thumbnails")

		c.Kubectl(t, "apply", "-n", c.namespace, "-f", example("v1"))
		c.Kubectl(t, "apply", "--server-side", "-n", c.namespace, "-f", example("v1"))
		kubectl("scale workerpool thumbnails --current-replicas=3 --replicas=17")
		equal(t, "size", kubectl("get workerpools.v1beta1.skewsafe.example.com thumbnails -o jsonpath={.spec.size}"), "17")
		kubectl("scale workerpool thumbnails --replicas=18")
		contains(t, "the table, by short name", kubectl("get wp"), "NAME", "DESIRED", "IMAGE", "AGE", "thumbnails", " 18 ", "example.com/thumbnailer:1.4", "transcoders")

		_, err := c.TryKubectl(t, `{"apiVersion": "skewsafe.example.com/v1", "kind": "WorkerPool", "metadata": {"name": "typo"},
			"spec": {"size": 1, "template": {"image": "i"}}}`, "create", "-n", c.namespace, "-f", "-")
		contains(t, "the error for a field of another version", fmt.Sprint(err), `unknown field "spec.size"`)

		kubectl("delete workerpool thumbnails")
		equal(t, "pools", kubectl("get workerpools -o name"), "workerpool.skewsafe.example.com/transcoders\n")
		waitForLog(t, watch, "MODIFIED", "DELETED", "transcoders")

		contains(t, "storagerecords", kubectl("get storagerecords"), "ENCODING", "workerpools     v1 ", "workerclasses   v1 ")
		contains(t, "serverreplicas", kubectl("get serverreplicas"), "RELEASE", "1.3")
	})
}

func TestKubectlExplain(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		waitForSchemas(t, c)
		// The two outputs read OpenAPI v3 and v2.
		for _, output := range []string{"plaintext", "plaintext-openapiv2"} {
			for version, field := range map[string]string{"v1": "replicas", "v1beta1": "size"} {
				text := c.Kubectl(t, "explain", "workerpools.spec", "--output="+output, "--api-version=skewsafe.example.com/"+version)
				contains(t, output, text, field+"\t<integer>", field+" is the number of workers")
			}
		}
	})
}

// waitForSchemas waits for the host to merge our OpenAPI documents, which it does in the background.
func waitForSchemas(t *testing.T, c *cluster) {
	for _, path := range []string{"/openapi/v2", "/openapi/v3"} {
		controlplane.Eventually(t, "our API in "+path, func() error {
			response, err := controlplane.Get(t, c.Config(), path)
			for _, version := range []string{"v1", "v1beta1"} {
				if !strings.Contains(response.Body, "apis/skewsafe.example.com/"+version+"?") && !strings.Contains(response.Body, "apis/skewsafe.example.com/"+version+"/") {
					return errors.Join(err, errors.New(version+" is missing"))
				}
			}
			return nil
		})
	}
}

func waitForLog(t *testing.T, process *controlplane.Process, parts ...string) {
	t.Helper()
	for _, part := range parts {
		controlplane.Eventually(t, "the output "+part, func() error {
			if logs := process.Logs(); !strings.Contains(logs, part) {
				return fmt.Errorf("not in:\n%s", logs[max(0, len(logs)-3000):])
			}
			return nil
		})
	}
}
