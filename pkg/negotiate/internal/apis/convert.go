package apis

import (
	"errors"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	flowcontrolv1beta3 "k8s.io/api/flowcontrol/v1beta3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// defaultShares is the default concurrency shares of a limited priority level, in every flowcontrol version.
const defaultShares = int64(30)

type (
	conversion = func(*unstructured.Unstructured) error
	fields     = map[string]any
	// A rule edits the spec of obj, which still has the apiVersion that the host served.
	rule func(obj *unstructured.Unstructured, spec fields)
)

// into returns a conversion that applies the rules and then checks that the result decodes as a T. An invalid object
// must be rejected here, or it would replace a valid one in an informer's cache.
func into[T any](rules ...rule) conversion {
	return func(obj *unstructured.Unstructured) error {
		spec, _ := obj.Object["spec"].(fields)
		if len(spec) == 0 {
			return errors.New("it has no spec")
		}
		for _, apply := range rules {
			apply(obj, spec)
		}
		data, err := json.Marshal(obj.Object)
		if err != nil {
			return err
		}
		return json.Unmarshal(data, new(T))
	}
}

func setDefault(in fields, name string, value any) {
	if in[name] == nil {
		in[name] = value
	}
}

// limitedShares always sets nominalConcurrencyShares, because the APF controller panics if it is nil.
func limitedShares(obj *unstructured.Unstructured, spec fields) {
	const nominal, assured = "nominalConcurrencyShares", "assuredConcurrencyShares"
	limited, ok := spec["limited"].(fields)
	if !ok {
		return
	}
	// Before v1 the field is not a pointer, and zero means unset.
	zeroIsUnset := true
	switch obj.GroupVersionKind().Version {
	case "v1beta1", "v1beta2":
		limited[nominal] = limited[assured]
		delete(limited, assured)
	case "v1beta3":
		if _, keep := obj.GetAnnotations()[flowcontrolv1beta3.PriorityLevelPreserveZeroConcurrencySharesKey]; keep {
			setDefault(limited, nominal, int64(0))
			zeroIsUnset = false
		}
	default:
		zeroIsUnset = false
	}
	if limited[nominal] == nil || zeroIsUnset && limited[nominal] == int64(0) {
		limited[nominal] = defaultShares
	}
}

// exemptLevel fills in spec.exempt, which Kubernetes before 1.28 lacks, and later releases omit until they have
// rewritten the object. Without it the APF controller discards the exempt level as invalid.
func exemptLevel(_ *unstructured.Unstructured, spec fields) {
	if spec["type"] != "Exempt" {
		return
	}
	setDefault(spec, "exempt", fields{})
	if exempt, ok := spec["exempt"].(fields); ok {
		setDefault(exempt, "nominalConcurrencyShares", int64(0))
		setDefault(exempt, "lendablePercent", int64(0))
	}
}

// selectors replaces missing selectors with empty ones, which match everything. With a nil selector the plugins fail
// every write.
func selectors(_ *unstructured.Unstructured, spec fields) {
	for _, name := range []string{"matchConstraints", "matchResources"} {
		if match, ok := spec[name].(fields); ok {
			setDefault(match, "namespaceSelector", fields{})
			setDefault(match, "objectSelector", fields{})
		}
	}
}

// missingParameter defaults parameterNotFoundAction to Deny. Kubernetes before 1.28 lacks the field and always denies,
// whereas the v1 plugins allow the write if it is unset.
func missingParameter(_ *unstructured.Unstructured, spec fields) {
	if ref, ok := spec["paramRef"].(fields); ok {
		setDefault(ref, "parameterNotFoundAction", string(admissionv1.DenyAction))
	}
}

// validationActions defaults validationActions to Deny. Kubernetes 1.26 lacks the field and always denies, whereas the
// v1 plugin allows the write if it is empty.
func validationActions(_ *unstructured.Unstructured, spec fields) {
	if actions, _ := spec["validationActions"].([]any); len(actions) == 0 {
		spec["validationActions"] = []any{string(admissionv1.Deny)}
	}
}
