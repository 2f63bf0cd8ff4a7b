package storageversion

import (
	"context"

	"k8s.io/apiserver/pkg/admission"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/fence"
)

// dryRunCheck is an admission plugin that gives a dry-run request the same error or warning as a real write. It is
// needed because a dry run never reaches the storage.
type dryRunCheck struct {
	*admission.Handler
	storage *storageFactory
	views   fence.Views
}

// withDryRunCheck returns the server's admission chain, which may be nil, followed by a dryRunCheck.
func withDryRunCheck(chain admission.Interface, storage *storageFactory, views fence.Views) admission.Interface {
	check := dryRunCheck{Handler: admission.NewHandler(admission.Create, admission.Update), storage: storage, views: views}
	if chain == nil {
		return check
	}
	return admission.NewChainHandler(chain, check)
}

func (c dryRunCheck) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if !a.IsDryRun() {
		return nil
	}
	r := c.storage.resource(a.GetResource().GroupResource())
	v := c.views.View()
	if r == nil || a.GetKind().GroupKind() != r.kind || !v.Loaded() {
		return nil
	}
	rules := v.Entries[r.ID].WriteRules
	w := fence.Write{Object: a.GetObject()}
	if old := a.GetOldObject(); old != nil {
		previous := fence.Stored{Object: old, Unknown: fence.Unknown{APIVersion: rules.EncodingVersion}}
		w.Previous = func() (fence.Stored, error) { return previous, nil }
	}
	_, err := r.gate.Encode(ctx, rules, w)
	return err
}
