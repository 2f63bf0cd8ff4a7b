package contract

import (
	"context"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	webhookDomain = ".skewcheck.example.com"
	// mutate names the mutating webhook. The validating ones are named after their operation.
	mutate = "mutate"

	denies           = "refuses a write that a validating webhook does not allow"
	admissionClients = "Users bypass the cluster's validating webhooks and admission policies."
)

var admissionRules = []rule{{
	name: "AdmitCreate", needs: []string{"Labels", "GetMissing"},
	reference: denies, breaks: admissionClients,
	fix: "In Create, call createValidation before storing, and return its error. Leave the admission plugin " +
		"ValidatingAdmissionWebhook on.",
	run: admitCreate,
}, {
	name: "AdmitUpdate", needs: []string{"AdmitCreate", "Update"},
	reference: denies, breaks: admissionClients,
	fix: "In Update, call updateValidation before storing, and return its error.",
	run: func(t *ruleRun) {
		o := t.create()
		t.wantUntouched(t.wantDenied(t.put(refOf(o), nil, withValue("new"), t.deniedBy("update"))), o)
	},
}, {
	name: "AdmitApply", needs: []string{"AdmitCreate", "ApplyCreates"},
	reference: denies, breaks: admissionClients,
	fix: "When Update creates an object, call createValidation before storing, and return its error.",
	run: func(t *ruleRun) {
		r := t.newRef()
		t.wantAbsent(t.wantDenied(t.apply(r, applyAs("first", false), t.deniedBy("create"))), r)
	},
}, {
	name: "AdmitDelete", needs: []string{"AdmitCreate", "Delete"},
	reference: denies, breaks: admissionClients,
	fix: "In Delete, call deleteValidation with the stored object before deleting, and return its error.",
	run: func(t *ruleRun) {
		o := t.create(t.deniedBy("delete"))
		t.wantUntouched(t.wantDenied(t.delete(refOf(o), metav1.DeleteOptions{})), o)
	},
}, {
	name: "AdmitDeleteCollection", needs: []string{"AdmitDelete", "DeleteCollectionSelector"},
	reference: denies, breaks: admissionClients,
	fix: "In DeleteCollection, call deleteValidation with each object before deleting it, and return its error.",
	run: func(t *ruleRun) {
		o := t.create(t.deniedBy("delete"))
		a := t.deleteCollection(t.selector(), metav1.DeleteOptions{})
		a.Request.Note = "which a webhook denies"
		t.wantUntouched(a, o)
	},
}}

// denyLabel selects the objects for a webhook. No other object can have it.
func (b *sandbox) denyLabel() string { return "skewcheck-deny-" + b.token }

func (b *sandbox) deniedBy(webhook string) edit { return withLabel(b.denyLabel(), webhook) }

// addWebhooks registers webhooks that fail closed, and that always fail. Their CA bundle is not a certificate, so the
// server gives up before it connects anywhere. That denies a write on every Kubernetes version, and from any network.
func (b *sandbox) addWebhooks(ctx context.Context, subjects []*subject) error {
	var groups []string
	for _, s := range subjects {
		if !slices.Contains(groups, s.resource.Group) {
			groups = append(groups, s.resource.Group)
		}
	}
	webhook := func(name string, operation admissionv1.OperationType) admissionv1.ValidatingWebhook {
		return admissionv1.ValidatingWebhook{
			Name: name + webhookDomain,
			ClientConfig: admissionv1.WebhookClientConfig{
				Service:  &admissionv1.ServiceReference{Namespace: b.namespaces[0].Name, Name: "none"},
				CABundle: []byte("not a certificate"),
			},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{operation},
				Rule:       admissionv1.Rule{APIGroups: groups, APIVersions: []string{"*"}, Resources: []string{"*"}},
			}},
			ObjectSelector:          &metav1.LabelSelector{MatchLabels: map[string]string{b.denyLabel(): name}},
			FailurePolicy:           new(admissionv1.Fail),
			SideEffects:             new(admissionv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(1)),
			AdmissionReviewVersions: []string{"v1"},
		}
	}
	err := b.addConfiguration(ctx, "validatingwebhookconfigurations", webhook("create", admissionv1.Create),
		webhook("update", admissionv1.Update), webhook("delete", admissionv1.Delete))
	if err != nil {
		return err
	}
	return b.addConfiguration(ctx, "mutatingwebhookconfigurations", webhook(mutate, admissionv1.Create))
}

// addConfiguration serves both resources, since a mutating webhook has every field of a validating one.
func (b *sandbox) addConfiguration(ctx context.Context, resource string, hooks ...admissionv1.ValidatingWebhook) error {
	configuration := admissionv1.ValidatingWebhookConfiguration{Webhooks: hooks}
	configuration.Name = "skewcheck-" + b.token
	collection := collectionPath(admissionv1.SchemeGroupVersion.WithResource(resource), "")
	a := b.do(ctx, request{Method: http.MethodPost, Path: collection, Body: encode(configuration)})
	if a.OK() || a.Err != nil {
		b.webhooks = append(b.webhooks, path.Join(collection, configuration.Name))
	}
	if !a.OK() {
		return errors.New(a.String())
	}
	return nil
}

func denied(a response) bool { return !a.OK() && strings.Contains(a.Status().Message, webhookDomain) }

// wantDenied accepts any error, because storage may reword the webhook's.
func (t *ruleRun) wantDenied(a response) response {
	a.Request.Note = "which a webhook denies"
	if a.OK() {
		t.reportMismatch(a, "")
	}
	return a
}

// admitCreate first finds out whether the server runs admission. The generic handler calls mutating webhooks itself,
// and leaves the validating ones to the storage.
func admitCreate(t *ruleRun) {
	if t.webhooksErr != nil {
		t.skip("cannot register a webhook: %v", t.webhooksErr)
	}
	var a response
	var r ref
	tryUntilDenied := func(webhook string, since time.Time) bool {
		// The server learns of the webhooks through a watch.
		return poll(t.ctx, time.Until(since.Add(t.ChangeTimeout)), func() bool {
			r = t.newRef()
			if a = t.post(r, nil, t.deniedBy(webhook)); a.OK() {
				t.discard(t.ctx, r)
				time.Sleep(t.ChangeTimeout / 10) // so that few objects are created
			}
			return denied(a)
		})
	}
	runsAdmission := tryUntilDenied(mutate, t.webhooksSince)
	if !tryUntilDenied("create", t.webhooksSince) && !runsAdmission {
		t.requireTime()
		t.skip("the server calls no admission webhooks")
	}
	t.wantAbsent(t.wantDenied(a), r)
}
