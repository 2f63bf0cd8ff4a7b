package contract

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const managedFieldsFix = "Store metadata.managedFields as the object has them, and return them."

var patchRules = []rule{{
	name: "Patch", verbs: []string{"patch"}, needs: []string{"Update", "UID"},
	reference: "changes what the patch names, and keeps the rest",
	breaks:    "kubectl apply, edit, label and patch lose data.",
	fix:       "In Update, pass the stored object to objInfo.UpdatedObject, and store the result as a whole.",
	run:       patch,
}, {
	name: "PatchConflict", needs: []string{"Patch", "UpdateConflict"},
	reference: "answers 409 Conflict", breaks: conflictClient,
	fix: "Compare the resourceVersion of the object that objInfo.UpdatedObject returns with the stored one.",
	run: func(t *ruleRun) {
		old := t.create()
		current := t.change(old, "new")
		body := fmt.Sprintf(`{"metadata":{"resourceVersion":%q,"labels":{%q:"stale"}}}`,
			old.GetResourceVersion(), valueLabel)
		t.wantConflict(t.send(t.patchRequest(refOf(old), types.MergePatchType, body)), current)
	},
}, {
	name: "PatchMissing", needs: []string{"Patch", "UpdateDeleted"},
	reference: "answers 404 NotFound",
	breaks:    "A controller that patches a deleted object retries for ever, or brings it back.",
	fix:       "In Update, return apierrors.NewNotFound for a missing object, unless forceAllowCreate is set.",
	run: func(t *ruleRun) {
		t.wantCode(t.send(t.labelPatch(t.newRef(), valueLabel, "new")), http.StatusNotFound)
	},
}, {
	name: "PatchDryRun", needs: []string{"Patch", "UpdateDryRun"}, refusable: true,
	reference: "stores nothing", breaks: dryRunClients, fix: dryRunFix,
	run: func(t *ruleRun) {
		o := t.create()
		r := t.labelPatch(refOf(o), valueLabel, "new")
		r.Query = dryRun
		t.wantUntouched(t.must(t.send(r)), o)
	},
}, {
	name: "PatchRace", needs: []string{"Patch", "UpdateRace"},
	reference: "applies each of them",
	breaks:    "Clients that patch at the same time lose changes, or get a conflict that they do not retry.",
	fix:       "If the object changes during Update, read it again and call objInfo.UpdatedObject again.",
	run:       patchRace,
}}

var applyRules = []rule{{
	name: "Apply", needs: []string{"Patch"}, refusable: true,
	reference: "applies the change",
	breaks:    "kubectl apply --server-side, Flux, Helm 4 and controllers that apply cannot write the resource.",
	fix: "Give the server OpenAPI definitions for the kind, and in Update pass the stored object to " +
		"objInfo.UpdatedObject.",
	run: func(t *ruleRun) {
		r := refOf(t.create())
		t.await(t.must(t.apply(r, applyAs("first", true), withValue("new"))), r, hasValue("new"))
	},
}, {
	name: "ApplyCreates", needs: []string{"Apply"},
	reference: "creates the object",
	breaks:    "kubectl apply --server-side, Flux and Helm 4 cannot create objects.",
	fix: "If forceAllowCreate is set and the object is missing, pass an empty object to objInfo.UpdatedObject, and " +
		"create the result.",
	run: func(t *ruleRun) { t.createByApply() },
}, {
	name: "ApplyDryRun", needs: []string{"ApplyCreates", "CreateDryRun", "UpdateDryRun"}, refusable: true,
	reference: "stores nothing", breaks: dryRunClients,
	fix: "Pass options.DryRun on when Update creates an object.",
	run: func(t *ruleRun) {
		r := t.newRef()
		query := applyAs("first", false)
		query.Set("dryRun", metav1.DryRunAll)
		t.wantAbsent(t.must(t.apply(r, query)), r)
	},
}, {
	name: "FieldOwners", needs: []string{"ApplyCreates"},
	reference: "records who applied each field, and removes a field that its owner no longer applies",
	breaks:    "Fields that are removed from a manifest stay in the object, and appliers overwrite each other.",
	fix:       managedFieldsFix,
	run:       fieldOwners,
}, {
	name: "ApplyConflict", needs: []string{"FieldOwners"},
	reference: "answers 409 Conflict, unless force is set",
	breaks:    "Appliers silently overwrite each other's fields, or cannot take them over.",
	fix:       managedFieldsFix + " Return the errors of objInfo.UpdatedObject unwrapped.",
	run: func(t *ruleRun) {
		o := t.createByApply()
		a := t.apply(refOf(o), applyAs("second", false), withValue("new"))
		a.Request.Note = "changing a field of another manager"
		t.wantConflict(a, o)
		t.await(t.must(t.apply(refOf(o), applyAs("second", true), withValue("new"))), refOf(o), hasValue("new"))
	},
}}

func (t *ruleRun) patchRequest(r ref, patchType types.PatchType, body string) request {
	return request{
		Method: http.MethodPatch, Path: t.path(r), ContentType: string(patchType), Body: []byte(body), Note: body,
	}
}

func labelPatchBody(key, value string) string {
	return fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, key, value)
}

func (t *ruleRun) labelPatch(r ref, key, value string) request {
	return t.patchRequest(r, types.MergePatchType, labelPatchBody(key, value))
}

func patch(t *ruleRun) {
	r := refOf(t.create())
	for _, step := range []struct {
		patchType  types.PatchType
		body, want string
	}{
		{types.MergePatchType, labelPatchBody(valueLabel, "merged"), "merged"},
		{types.StrategicMergePatchType, labelPatchBody(valueLabel, "strategic"), "strategic"},
		{types.JSONPatchType, `[{"op":"remove","path":"/metadata/labels/` + valueLabel + `"}]`, ""},
	} {
		a := t.send(t.patchRequest(r, step.patchType, step.body))
		if step.patchType == types.StrategicMergePatchType && a.Code == http.StatusUnsupportedMediaType {
			continue // as a custom resource does
		}
		if o := t.await(t.must(a), r, hasValue(step.want)); o.GetLabels()[trialLabel] != t.id {
			t.reportMismatch(a, "the other labels are gone")
		}
	}
}

func patchRace(t *ruleRun) {
	r := refOf(t.create())
	responses := t.race(func(name string) request {
		racer := t.labelPatch(r, name, "true")
		racer.Note = "several at once, each adding another label"
		return racer
	})
	o := t.change(t.current(r), "new") // a get that shows this also shows every earlier write
	for name, a := range responses {
		if a.OK() && o.GetLabels()[name] == "" {
			t.reportMismatch(a, "its label is lost")
		}
	}
	for _, a := range responses {
		if !a.OK() {
			t.find(true, a.String(), t.rule.reference) // the client knows, and can try again
		}
	}
}

func applyAs(manager string, force bool) url.Values {
	return url.Values{"fieldManager": {manager}, "force": {strconv.FormatBool(force)}}
}

func (t *ruleRun) apply(r ref, query url.Values, edits ...edit) response {
	apply := t.patchRequest(r, types.ApplyYAMLPatchType, string(encode(t.build(r, edits...))))
	apply.Query = query
	apply.Note = "server-side apply"
	return t.send(apply)
}

func (t *ruleRun) createByApply(edits ...edit) *object {
	r := t.newRef()
	return t.await(t.must(t.apply(r, applyAs("first", false), edits...)), r, exists)
}

func fieldOwners(t *ruleRun) {
	const extra = "skewcheck-extra"
	r := refOf(t.createByApply(withLabel(extra, "true")))
	a := t.must(t.apply(r, applyAs("first", true), withValue("new")))
	o := t.await(a, r, hasValue("new"))
	isFirst := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == "first" }
	if !slices.ContainsFunc(o.GetManagedFields(), isFirst) {
		t.reportMismatch(a, "the object's managedFields do not name that manager")
	}
	if o.GetLabels()[extra] != "" {
		t.reportMismatch(a, "a label that the manager applied only before is still there")
	}
}
