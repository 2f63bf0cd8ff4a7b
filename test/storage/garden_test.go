package storage

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// These tests run the three builds of test/cmd/garden-apiserver.
const (
	gardenOld   = controlplane.GardenOld
	gardenNext  = controlplane.GardenNext
	gardenThird = controlplane.GardenThird
	coreGroup   = "core.garden.example.com"
	opsGroup    = "ops.garden.example.com"
	core        = "/apis/" + coreGroup + "/v1beta1"
	coreV1      = "/apis/" + coreGroup + "/v1"
	ops         = "/apis/" + opsGroup + "/v1"
	labelPatch  = `{"metadata":{"labels":{"k":"v"}}}`
)

func gardenMinimum(release string) string { return "--min-compatibility-version=garden=" + release }

func gardenOptions(program string, flags ...string) controlplane.ServerOptions {
	return controlplane.ServerOptions{Program: program, Flags: append(flags, "--storage-version-publishing=off")}
}

func (f *fleet) garden(program string, flags ...string) *replica {
	f.t.Helper()
	return f.startWith(gardenOptions(program, flags...))
}

// plant returns what etcd holds.
func (f *fleet) plant(name string) string {
	return f.raw(f.prefix + "/" + coreGroup + "/plants/" + name)
}

// send makes a request straight to the replica. A PATCH is an apply if it names a field manager, and otherwise a merge
// patch.
func (r *replica) send(method, path, body string) (controlplane.Response, error) {
	header := http.Header{"Content-Type": {"application/json"}}
	if strings.Contains(path, "fieldManager=") {
		header.Set("Content-Type", "application/apply-patch+yaml")
	} else if method == http.MethodPatch {
		header.Set("Content-Type", "application/merge-patch+json")
	}
	return controlplane.Do(r.t, r.Config(), method, path, header, strings.NewReader(body))
}

// want fails unless a request gets that status and those words.
func (r *replica) want(code int, method, path, body string, words ...string) string {
	r.t.Helper()
	response, err := r.send(method, path, body)
	r.check(err)
	if response.Code != code {
		r.t.Fatalf("%s %s: got %d, want %d: %.1000s", method, path, response.Code, code, response.Body)
	}
	r.wantText(response.Body, words...)
	return response.Body
}

func gardenObject(name, spec string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q},"spec":%s}`, name, spec)
}

// waitGardenRecord waits until the storagestatus endpoint shows that reason for the resource's Migrated condition.
func (r *replica) waitGardenRecord(group, resource, reason, oldestRelease string) (found storageversion.Record) {
	r.t.Helper()
	controlplane.Eventually(r.t, resource+" to be "+reason, func() error {
		var status storageversion.Status
		r.check(json.Unmarshal([]byte(r.want(http.StatusOK, http.MethodGet, group+"/storagestatus", "")), &status))
		for _, found = range status.Records {
			c := meta.FindStatusCondition(found.Conditions, "Migrated")
			if found.Name == resource && c != nil && c.Reason == reason && found.OldestRelease == oldestRelease {
				return nil
			}
		}
		return fmt.Errorf("the records are %+v", status.Records)
	})
	return found
}

func TestTwoBuildsOfAServerUnlikeTheSample(t *testing.T) {
	f := newFleet(t)
	const (
		step    = `{"containers":[{"name":"c","image":"hoe"}]`
		needs   = `{"spec":{"needs":{"limits":{"cpu":"1"}}}}`
		weather = `{"spec":{"steps":[` + step + `,"weather":"dry"}]}}`
	)
	finalize := gardenMinimum("1.1")
	old := f.garden(gardenOld)
	old.want(http.StatusCreated, http.MethodPost, core+"/plants", gardenObject("fern", `{"height":1,"nickname":"Fernando"}`))
	old.want(http.StatusCreated, http.MethodPost, core+"/plants", gardenObject("rose", `{"height":2,"nickname":"Rosie"}`))
	old.want(http.StatusCreated, http.MethodPost, core+"/plants", gardenObject("beanstalk", `{"height":5000000000}`))
	old.want(http.StatusCreated, http.MethodPost, ops+"/chores", gardenObject("weed", `{"steps":[`+step+`}]}`))

	t.Log("During the rollout, the new build stores nothing that the old one lacks.")
	next := f.garden(gardenNext)
	next.want(http.StatusOK, http.MethodGet, core+"/plants", "", "fern", "beanstalk")
	next.want(http.StatusOK, http.MethodPatch, core+"/plants/fern", labelPatch)
	next.want(http.StatusOK, http.MethodPatch, ops+"/chores/weed", labelPatch)
	f.wantText(f.plant("fern"), `"nickname":"Fernando"`)
	if stored := f.plant("fern"); strings.Contains(stored, "needs") {
		t.Errorf("etcd holds a gated field: %s", stored)
	}
	for _, query := range []string{"", "?dryRun=All"} {
		next.want(http.StatusUnprocessableEntity, http.MethodPatch, core+"/plants/fern"+query, needs, "spec.needs", finalize)
		next.want(http.StatusUnprocessableEntity, http.MethodPatch, ops+"/chores/weed"+query, weather, "spec.steps[*].weather")
		next.want(http.StatusUnprocessableEntity, http.MethodPost, ops+"/sheds"+query, gardenObject("s", `{}`), "sheds", finalize)
		next.want(http.StatusUnprocessableEntity, http.MethodPut, ops+"/sheds/s"+query, gardenObject("s", `{}`), "sheds", finalize)
	}
	next.want(http.StatusOK, http.MethodGet, ops+"/sheds", "")
	old.want(http.StatusOK, http.MethodPatch, core+"/plants/fern", `{"spec":{"height":3}}`, `"k":"v"`, "Fernando")
	old.want(http.StatusOK, http.MethodGet, ops+"/chores", "", "hoe")
	old.want(http.StatusServiceUnavailable, http.MethodGet, ops+"/sheds/s", "")
	old.want(http.StatusServiceUnavailable, http.MethodGet, coreV1+"/plants/fern", "")
	old.want(http.StatusNotFound, http.MethodGet, ops+"/gnomes/g", "")
	old.want(http.StatusNotFound, http.MethodGet, ops+"/chores/absent", "")
	next.waitGardenRecord(ops, "sheds", "Complete", "1.0")
	old.Stop(t)
	next.Stop(t)

	t.Log("Finalization allows it all, and migrates what can be migrated without loss.")
	next = f.garden(gardenNext, finalize)
	record := next.waitGardenRecord(core, "plants", "UnconvertibleObjects", "1.1")
	f.wantText(fmt.Sprint(record.Migration.Blockers), "[{beanstalk converting it from")
	f.wantText(f.plant("beanstalk"), "5000000000")
	f.wantText(f.plant("rose"), `"core.garden.example.com/v1"`, `"spec":{"height":2,"needs":{}}`)
	next.waitGardenRecord(ops, "sheds", "Complete", "1.1")
	next.want(http.StatusOK, http.MethodPatch, core+"/plants/fern", needs)
	next.want(http.StatusOK, http.MethodPatch, ops+"/chores/weed", weather)
	next.want(http.StatusCreated, http.MethodPost, ops+"/sheds", gardenObject("s", `{}`))
	next.want(http.StatusAccepted, http.MethodPost, ops+"/storagestatus/chores/scan", "")
	next.want(http.StatusNotFound, http.MethodPost, ops+"/storagestatus/gnomes/scan", "")
	next.want(http.StatusNotFound, http.MethodGet, ops+"/namespaces/default/storagestatus", "")
	anonymous := next.Config()
	anonymous.CertData, anonymous.KeyData, anonymous.CertFile, anonymous.KeyFile = nil, nil, "", ""
	if response, err := controlplane.Get(t, anonymous, ops+"/storagestatus"); err != nil || response.Code != http.StatusForbidden {
		t.Errorf("an anonymous user got %+v, %v", response, err)
	}
	refused := f.startWith(controlplane.ServerOptions{Program: gardenOld, NoWait: true})
	if refused.Wait(t) == 0 {
		t.Error("the old build exited with 0")
	}
	f.wantText(refused.Logs(), "release 1.0 cannot read", "--min-compatibility-version=garden=1.0")
	next.Stop(t)

	t.Log("The rollback names what is in its way.")
	next = f.garden(gardenNext, gardenMinimum("1.0"))
	next.waitGardenRecord(core, "plants", "FieldsInUse", "1.1")
	next.waitGardenRecord(ops, "sheds", "FieldsInUse", "1.1")
	next.want(http.StatusOK, http.MethodPatch, core+"/plants/fern", `{"spec":{"needs":null}}`)
	next.want(http.StatusOK, http.MethodPatch, ops+"/chores/weed", `{"spec":{"steps":[`+step+`}]}}`)
	next.want(http.StatusOK, http.MethodDelete, ops+"/sheds/s", "")
	next.waitGardenRecord(ops, "chores", "Complete", "1.0")

	t.Log("The old build can start, but is not called safe, because the migration has dropped the nicknames.")
	next.waitGardenRecord(core, "plants", "Complete", "1.1")
	f.wantText(f.plant("rose"), `"core.garden.example.com/v1beta1"`, `"spec":{"height":2}`)
	f.garden(gardenOld).want(http.StatusOK, http.MethodGet, core+"/plants", "", "5000000000", "fern", "rose")
}

func TestABuildWithARemovalAnEnumValueAndASubresource(t *testing.T) {
	f := newFleet(t)
	const (
		fern = coreV1 + "/plants/fern"
		lamp = `{"spec":{"light":"Lamp"}}`
	)
	finalize := gardenMinimum("1.2")
	old := f.garden(gardenNext)
	old.want(http.StatusCreated, http.MethodPost, coreV1+"/plants",
		gardenObject("fern", `{"height":1,"pot":"clay","light":"Sun"}`))

	t.Log("During the rollout, the removed field is kept, the value is gated, and the subresource is never not found.")
	third := f.garden(gardenThird, "--feature-gates=WatchList=true")
	third.want(http.StatusOK, http.MethodPatch, fern, labelPatch)
	third.want(http.StatusOK, http.MethodPatch, fern+"/status", `{"spec":{"light":"Shade"}}`)
	patched := third.want(http.StatusOK, http.MethodPatch, fern, `{"spec":{"height":2}}`)
	third.want(http.StatusOK, http.MethodPut, fern, patched)
	third.want(http.StatusUnprocessableEntity, http.MethodPatch, fern, lamp, "spec.light", finalize)
	old.want(http.StatusOK, http.MethodGet, fern, "", `"pot":"clay"`, `"f:pot"`, `"light":"Shade"`, `"k":"v"`)
	old.want(http.StatusServiceUnavailable, http.MethodGet, fern+"/status", "")
	old.want(http.StatusNotFound, http.MethodGet, fern+"/roots", "")
	old.Stop(t)

	t.Log("After it, an ordinary rollback finds everything.")
	third.want(http.StatusOK, http.MethodPatch, fern, `{"spec":{"height":3}}`)
	third.waitGardenRecord(coreV1, "plants", "Complete", "1.1")
	third.Stop(t)
	old = f.garden(gardenNext)
	old.want(http.StatusOK, http.MethodPatch, fern, `{"spec":{"height":4}}`, `"pot":"clay"`)
	old.Stop(t)

	t.Log("Finalization allows the value, and lets the removed field go.")
	third = f.garden(gardenThird, finalize)
	third.waitGardenRecord(coreV1, "plants", "Complete", "1.2")
	// storagestatus reads etcd, so it can be ahead of the view under which the replica writes.
	controlplane.Eventually(t, "the value to be allowed", func() error {
		response, err := third.send(http.MethodPatch, fern, lamp)
		if err == nil && response.Code != http.StatusOK {
			err = fmt.Errorf("got %d: %s", response.Code, response.Body)
		}
		return err
	})
	f.wantText(f.plant("fern"), `"spec":{"height":4,"needs":{},"light":"Lamp"}`)
	f.wantRefusalOf(gardenOptions(gardenNext), "release 1.1 cannot read", "spec.light=Lamp")
}

func TestAnOldBuildKeepsTheOwnersInAVersionThatItLacks(t *testing.T) {
	f := newFleet(t)
	const (
		apply = coreV1 + "/plants/fern?fieldManager=gardener"
		plant = `{"apiVersion":"` + coreGroup + `/v1","kind":"Plant","metadata":{"name":"fern"},"spec":{"height":1%s}}`
	)
	old := f.garden(gardenOld)
	next := f.garden(gardenNext)
	next.want(http.StatusCreated, http.MethodPatch, apply, fmt.Sprintf(plant, `,"light":"Sun"`))
	old.want(http.StatusOK, http.MethodPatch, core+"/plants/fern", labelPatch, `"light":"Sun"`)
	applied := next.want(http.StatusOK, http.MethodPatch, apply, fmt.Sprintf(plant, ""))
	if strings.Contains(applied, "Sun") {
		t.Errorf("the field stays although its only owner has left it out: %s", applied)
	}
}

// The server before adoption stands for release 0.9, which the history does not have.
func TestARolloutThatSkipsTheAdoptingReleaseKeepsTheStoredVersion(t *testing.T) {
	f := newFleet(t)
	const codecNamesV1 = "--codec-version=v1"
	old := f.garden(gardenOld, "--stock")
	old.want(http.StatusCreated, http.MethodPost, core+"/plants", gardenObject("fern", `{"height":1}`))

	next := f.garden(gardenNext, codecNamesV1, gardenMinimum("0.9"))
	next.want(http.StatusCreated, http.MethodPost, coreV1+"/plants", gardenObject("rose", `{"height":2}`))
	f.wantText(f.plant("rose"), `"core.garden.example.com/v1beta1"`)
	old.want(http.StatusOK, http.MethodGet, core+"/plants/rose", "", `"height":2`)
	next.Stop(t)

	t.Log("With stock wiring, the same rollout stores what the old build cannot read.")
	stock := f.garden(gardenNext, codecNamesV1, "--stock")
	stock.want(http.StatusCreated, http.MethodPost, coreV1+"/plants", gardenObject("ivy", `{"height":3}`))
	old.want(http.StatusInternalServerError, http.MethodGet, core+"/plants/ivy", "")
}

func TestAdoptionIsAtMostTenLinesAndAsDocumented(t *testing.T) {
	f := &fleet{t: t}
	source, err := os.ReadFile(filepath.Join(controlplane.Root(t), gardenOld, "main.go"))
	f.check(err)
	page, err := os.ReadFile(filepath.Join(controlplane.Root(t), "docs", "storage-versions.md"))
	f.check(err)
	lines := 2 // The embedded history's directive and variable.
	for _, block := range regexp.MustCompile(`(?s)// adoption: begin\n(.*?)\s*// adoption: end`).FindAllSubmatch(source, -1) {
		for line := range strings.Lines(string(block[1])) {
			lines++
			f.wantText(string(page), strings.TrimSpace(line))
		}
	}
	if lines <= 2 || lines > 10 {
		t.Errorf("adoption takes %d lines", lines)
	}
}
