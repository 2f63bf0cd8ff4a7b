package clientcompat

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	applymetav1 "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func (c cluster) getBody(config *rest.Config, path string) string {
	response, err := controlplane.Get(c.t, config, path)
	controlplane.Must(c.t, err)
	return response.Body
}

// newExtractorWith registers a server of WorkerPools, and returns client-go's helper for the merged document.
func (c cluster) newExtractorWith(s *controlplane.Server) (applymetav1.UnstructuredExtractor, error) {
	c.Register(c.t, s)
	for _, version := range []string{"v1", "v1beta1"} {
		c.waitFor("/apis/skewsafe.example.com/"+version+"/workerpools", func() string {
			return c.getBody(c.Config(), "/openapi/v2")
		})
	}
	return applymetav1.NewUnstructuredExtractor(c.Client.Discovery())
}

// The fault needs a host whose Scale or Status differs from that of our k8s.io release.
func TestStockServerBreaksApplyHelpers(t *testing.T) {
	t.Parallel()
	c := cluster{t, controlplane.StartHost(t, "1.34")}
	_, err := c.newExtractorWith(c.startStockServer())
	controlplane.WantText(t, fmt.Sprint(err), "duplicate entry")
}

func TestApplyHelpersWorkForEveryGroup(t *testing.T) {
	forEachHost(t, func(c cluster) {
		extractor, err := c.newExtractorWith(c.StartServer(c.t, controlplane.ServerOptions{}))
		controlplane.Must(c.t, err)
		for _, manifest := range []string{
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {color: applied-value}}",
			"{apiVersion: " + poolAPI + ", kind: WorkerPool, metadata: {name: a}, spec: {template: {image: applied-value}}}",
		} {
			out, err := c.try("---\n"+manifest, "apply --server-side --field-manager=tester -f - -o json --show-managed-fields")
			controlplane.Must(c.t, err)
			object := &unstructured.Unstructured{}
			controlplane.Must(c.t, object.UnmarshalJSON([]byte(out)))
			extracted, err := extractor.Extract(object, "tester")
			controlplane.Must(c.t, err)
			controlplane.WantText(c.t, fmt.Sprint(extracted), "applied-value")
		}
	})
}

const plantAPI = "core.garden.example.com/v1beta1"

// A rollout has one replica each of two builds whose OpenAPI documents differ. The host reaches one at a time.
type rollout struct {
	cluster
	service  *controlplane.Proxy
	replicas []*controlplane.Server
}

func startRollout(c cluster, flags ...string) rollout {
	r := rollout{cluster: c}
	flags = append(flags, "--openapi")
	for _, program := range []string{controlplane.GardenOld, controlplane.GardenNext} {
		r.replicas = append(r.replicas, c.StartServer(c.t, controlplane.ServerOptions{Program: program, Flags: flags}))
	}
	r.service = controlplane.StartProxy(c.t, r.replicas[0].Addr())
	c.Register(c.t, r.service, "v1beta1.core.garden.example.com")
	c.waitFor("hash=", func() string { return r.getDocumentURL(c.Config()) })
	return r
}

func (r rollout) getDocumentURL(config *rest.Config) string {
	var root handler3.OpenAPIV3Discovery
	controlplane.Must(r.t, json.Unmarshal([]byte(r.getBody(config, "/openapi/v3")), &root))
	return root.Paths["apis/"+plantAPI].ServerRelativeURL
}

// alternate runs step with each replica in turn, until the host has advertised the other replica's hash throughout a
// step, and both replicas have had a turn. It returns the errors of the steps.
func (r rollout) alternate(step func(name string) error) error {
	var errs []error
	sawOutdatedHash := false
	for turn := 1; turn <= 2 || !sawOutdatedHash; turn++ {
		if turn > 6 {
			r.t.Fatal("the host never advertised an outdated hash")
		}
		replica := r.replicas[turn%2]
		r.service.SetTargets(replica.Addr())
		r.service.Cut()
		r.service.Restore()
		r.waitFor("PlantList", func() string { return r.getBody(r.Config(), "/apis/"+plantAPI+"/plants") })

		before := r.getDocumentURL(r.Config())
		errs = append(errs, step(fmt.Sprint("turn-", turn)))
		if before == r.getDocumentURL(r.Config()) && before != r.getDocumentURL(replica.Config()) {
			sawOutdatedHash = true
		}
	}
	return errors.Join(errs...)
}

// applyAndExplain runs kubectl with an empty cache.
func (r rollout) applyAndExplain(name string) error {
	var errs []error
	for height, flags := range []string{"", "", "--server-side --force-conflicts"} {
		const plant = "apiVersion: %s\nkind: Plant\nmetadata: {name: %s}\nspec: {height: %d}"
		_, err := r.try(fmt.Sprintf(plant, plantAPI, name, height+1), "apply -f - "+flags)
		errs = append(errs, err)
	}
	out, err := r.try("", "explain plants.spec")
	if err == nil && !strings.Contains(out, "height") {
		err = fmt.Errorf("kubectl explain printed %q", out)
	}
	return errors.Join(append(errs, err)...)
}

func TestStockRolloutBreaksKubectl(t *testing.T) {
	forEachHost(t, func(c cluster) {
		r := startRollout(c)
		failures := fmt.Sprint(r.alternate(r.applyAndExplain))
		controlplane.WantText(c.t, failures, "kubectl explain plants.spec: exit code 1")
		if c.Minor == controlplane.Newest { // An older kubectl falls back to OpenAPI v2.
			controlplane.WantText(c.t, failures, "kubectl apply -f -: exit code 1")
		}
	})
}

func TestClientsWorkThroughoutARollout(t *testing.T) {
	forEachHost(t, func(c cluster) {
		r := startRollout(c, "--clientcompat")
		c.StartControllerManager(c.t, "--controllers=garbagecollector,resourcequota,namespace")
		controlplane.Must(c.t, r.alternate(func(name string) error {
			if err := r.applyAndExplain(name); err != nil {
				return err
			}
			c.kubectl("create namespace " + name)
			c.kubectl("create quota secrets --hard=secrets=5 -n " + name)
			c.waitFor("0", func() string {
				return c.kubectl("get quota secrets -o jsonpath={.status.used.secrets} -n " + name)
			})
			c.create("v1", "ConfigMap", "dependent", "namespace: "+name+", "+c.create(plantAPI, "Plant", "owner", ""))
			c.kubectl("delete plant owner")
			c.waitUntilGone("configmap/dependent -n " + name)
			c.kubectl("delete namespace --wait=false " + name)
			c.waitUntilGone("namespace/" + name)
			return nil
		}))
	})
}
