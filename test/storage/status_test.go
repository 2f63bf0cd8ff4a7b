package storage

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func (f *fleet) installPlugin() {
	f.path = append(f.path, filepath.Dir(controlplane.Build(f.t, "./cmd/kubectl-skewsafe")))
}

// awaitStatus waits until the output of kubectl skewsafe status has these words. It ends with "exit CODE".
func (f *fleet) awaitStatus(args string, words ...string) {
	f.t.Helper()
	controlplane.Eventually(f.t, fmt.Sprint("status to say ", words), func() error {
		output := f.shell("kubectl skewsafe status " + args + `; echo "exit $?"`)
		for _, word := range words {
			if !strings.Contains(output, word) {
				return fmt.Errorf("it says %s", output)
			}
		}
		return nil
	})
}

func TestStatusOfTheSampleAndAnAdopter(t *testing.T) {
	t.Parallel()
	f := fleetOn(t, controlplane.StartHost(t, "1.34"))
	f.installPlugin()
	f.awaitStatus("", "exit 2", "found no API group")
	sample := f.start()
	f.host.Register(t, sample)
	adopter := fleetOn(t, f.host)
	garden := adopter.garden(gardenThird)
	f.host.Register(t, garden, "v1beta1."+coreGroup, "v1."+opsGroup)
	f.awaitStatus("", "exit 0", "Group: "+coreGroup, "plants", "Group: "+opsGroup, "sheds", "is 1.2.",
		"workerpools", "is 1.3.")
	f.awaitStatus("apps", "exit 2", "does not use pkg/storageversion")

	t.Log("The shipped role for viewers is enough for the sample, and shows nothing else.")
	f.host.ApplyFiles(t, "artifacts/base/user-roles.yaml")
	f.shell("kubectl create clusterrolebinding viewer --clusterrole=skewsafe:view --user=viewer")
	f.awaitStatus("--as=viewer --output=json", "exit 0", `"oldestSafeRelease": "1.3"`, `"settled": true`)
	f.awaitStatus("--as=viewer "+coreGroup, "exit 2", "forbidden")

	t.Log("What blocks a rollback in one group makes it unsafe for the server's other group too.")
	garden.want(http.StatusCreated, http.MethodPost, ops+"/chores",
		gardenObject("weed", `{"steps":[{"weather":"dry"}]}`))
	garden.Stop(t)
	f.awaitStatus(coreGroup+" --rollback-to=1.2", "exit 2", coreGroup)
	f.awaitStatus("", "exit 1", coreGroup+" does not answer", "workerpools")
	garden.Flags = append(garden.Flags, gardenMinimum("1.0"))
	garden.Restart(t)
	garden.waitGardenRecord(core, "plants", "Complete", "1.0")
	f.awaitStatus(opsGroup+" --rollback-to=1.0", "exit 1", "weed")
	f.awaitStatus(coreGroup+" --rollback-to=1.1", "exit 0")
	f.wantText(f.shell("kubectl skewsafe status "+coreGroup+` --rollback-to=1.0; echo "exit $?"`),
		"exit 1", "Do not roll back")
	garden.want(http.StatusOK, http.MethodDelete, ops+"/chores/weed", "")
	f.shell("kubectl skewsafe status " + coreGroup + " --rollback-to=1.0 --watch --timeout=1h")
	adopter.garden(gardenOld)

	t.Log("An undecodable object is reported although no migration is running.")
	awaitStatus := func(words ...string) { f.awaitStatus("skewsafe.example.com", words...) }
	f.put(f.key("broken"), "?")
	awaitStatus("exit 1", "default/broken")
	f.check(errorOf(f.host.Etcd.Client.Delete(t.Context(), f.key("broken"))))
	awaitStatus("exit 0")
}
