package storage

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// deployment plays the Deployment controller and the kubelet for the shipped Deployment, with two replicas.
type deployment struct {
	*fleet
	// image returns what runs for an image's tag.
	image   func(tag string) controlplane.ServerOptions
	service *controlplane.Proxy
	pods    []*replica
	// template is the image and the flag that the pods run with.
	template string
}

// deploy starts the image with the tag 1.0.
func deploy(t *testing.T, image func(tag string) controlplane.ServerOptions) *deployment {
	t.Parallel()
	f := fleetOn(t, controlplane.StartHost(t, "1.34"))
	d := &deployment{fleet: f, image: image, service: controlplane.StartProxy(t)}
	d.installPlugin()
	d.host.ApplyFiles(t, "artifacts/base/deployment.yaml")
	d.shell("kubectl -n skewsafe set image deployment/apiserver apiserver=image:1.0")
	d.reconcile()
	return d
}

func (d *deployment) reconcile() {
	d.t.Helper()
	deployments := d.host.Client.AppsV1().Deployments("skewsafe")
	object, err := deployments.Get(d.t.Context(), "apiserver", metav1.GetOptions{})
	d.check(err)
	container := object.Spec.Template.Spec.Containers[0]
	_, tag, _ := strings.Cut(container.Image, ":")
	variable := container.Env[slices.IndexFunc(container.Env, func(e corev1.EnvVar) bool { return e.Name == "MIN_COMPATIBILITY_VERSION" })]
	arg := container.Args[slices.IndexFunc(container.Args, func(arg string) bool { return strings.Contains(arg, variable.Name) })]
	flag := strings.ReplaceAll(arg, "$("+variable.Name+")", variable.Value)
	options := d.image(tag)
	options.Flags = append(options.Flags, flag)

	for i := 0; i < 2 && d.template != tag+flag; i++ {
		d.pods = append(d.pods, d.startWith(options))
		leaving := d.pods[:max(0, len(d.pods)-2)]
		d.pods = d.pods[len(leaving):]
		d.service.SetTargets(d.pods[0].Addr(), d.pods[len(d.pods)-1].Addr())
		for _, pod := range leaving {
			pod.Stop(d.t)
		}
	}
	d.template = tag + flag
	object.Status = appsv1.DeploymentStatus{ObservedGeneration: object.Generation, Replicas: 2, UpdatedReplicas: 2, ReadyReplicas: 2, AvailableReplicas: 2}
	d.check(errorOf(deployments.UpdateStatus(d.t.Context(), object, metav1.UpdateOptions{})))
}

// run runs a command of docs/upgrading.md, and does what the cluster would.
func (d *deployment) run(line string, env ...string) string {
	d.t.Helper()
	output := d.shell(line, env...)
	if strings.Contains(line, " set ") {
		d.reconcile()
	} else if strings.HasPrefix(line, "kubectl apply") { // The port and the CA are this test's own.
		d.host.Register(d.t, d.service)
	}
	return output
}

// follow runs the commands under a heading.
func (d *deployment) follow(heading string) (output string) {
	d.t.Helper()
	for _, line := range d.documented("upgrading.md", heading) {
		output += d.run(line)
	}
	return output
}

func TestUpgradeRollbackAndDropAsDocumented(t *testing.T) {
	d := deploy(t, func(tag string) controlplane.ServerOptions {
		return controlplane.ServerOptions{Flags: []string{emulate(tag)}}
	})
	f := d.fleet
	f.host.Register(t, d.service, controlplane.V1beta1)
	f.shell("kubectl apply -f artifacts/examples/workerpool-v1beta1.yaml")
	f.shell("kubectl skewsafe status --watch --timeout=1h")
	f.wantText(d.follow("See where you are"), "roll back to is 1.0.", "OLDEST RELEASE", "MIN COMPATIBILITY", "PREFERS")

	for _, step := range []struct{ heading, encoding string }{
		{"Upgrade", beta}, {"Finalize", stable}, {"Roll back", beta}, {"Upgrade", beta}, {"Finalize", stable}, {"Drop a version", stable},
	} {
		d.follow(step.heading)
		f.wantStoredAs("thumbnails", step.encoding)
		d.pods[0].get("thumbnails")
	}
	controlplane.Eventually(t, "the remaining version", func() error {
		return errorOf(f.host.TryKubectl(t, "", "get", "workerpools.v1.skewsafe.example.com", "thumbnails"))
	})
}

// The rollout skips a release, and the newer build applies its options one by one and has its own --feature-gates.
func TestAnAdoptersUpgradeAndRollbackAsDocumented(t *testing.T) {
	d := deploy(t, func(tag string) controlplane.ServerOptions {
		return gardenOptions(map[string]string{"1.0": gardenOld, "1.2": gardenThird}[tag])
	})
	d.host.Register(t, d.service, "v1beta1."+coreGroup)
	d.pods[0].want(http.StatusCreated, http.MethodPost, core+"/plants", gardenObject("fern", `{"height":7}`))
	env := strings.Fields("GROUP=" + coreGroup + " COMPONENT=garden NAMESPACE=skewsafe DEPLOYMENT=apiserver " +
		"CONTAINER=apiserver IMAGE=garden OLD=1.0 NEW=1.2")

	// After each wait: the release that runs, the oldest safe one, and the version in etcd.
	want := [][3]string{
		{"1.2", "1.0", "v1beta1"}, {"1.2", "1.2", "v1"}, {"1.2", "1.0", "v1beta1"}, {"1.0", "1.0", "v1beta1"},
	}
	for _, line := range d.documented("upgrading.md", "Your own server") {
		output := d.run(line, env...)
		if !strings.HasPrefix(line, "kubectl skewsafe status") {
			continue
		}
		d.wantText(strings.Join(strings.Fields(output), " "), " "+want[0][0]+" ", "roll back to is "+want[0][1]+".")
		d.wantText(d.plant("fern"), `"`+coreGroup+"/"+want[0][2]+`"`, `"height":7`)
		want = want[1:]
	}
	if len(want) > 0 {
		t.Errorf("the page lacks %d of its waits", len(want))
	}
}

func TestBackupAndRestoreAsDocumented(t *testing.T) {
	f := newFleet(t)
	scratch := controlplane.TempDir(t)
	dir := filepath.Join(scratch, "etcd")
	env := []string{"DIR=" + dir, "BACKUP=" + filepath.Join(scratch, "backup.db")}
	follow := func(heading string) {
		for _, line := range f.documented("upgrading.md", heading) {
			f.shell(line, env...)
		}
	}
	for _, tool := range []string{"etcdctl", "etcdutl"} {
		binary, err := exec.CommandContext(t.Context(), "go", "tool", "-n", tool).Output()
		f.check(err)
		f.path = append(f.path, filepath.Dir(strings.TrimSpace(string(binary))))
	}

	r := f.start("--embedded-etcd-dir="+dir, minimum("1.0"))
	r.create(newPool("kept"))
	follow("Back up etcd")
	r.create(newPool("later"))
	r.Stop(t)

	follow("Restore etcd")
	r.Restart(t)
	r.get("kept")
	r.waitMigrated(beta)
	if _, err := r.pools.Get(t.Context(), "later", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("an object from after the snapshot: got %v", err)
	}
	if version := r.create(newPool("after")).ResourceVersion; len(version) < len("1000000000") {
		t.Errorf("resource versions went back to %s", version)
	}
}
