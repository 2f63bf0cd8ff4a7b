package clientcompat

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/kube-openapi/pkg/schemamutation"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// A postProcessor is the PostProcessSpec of an OpenAPI configuration.
type postProcessor[Document any] = func(*Document) (*Document, error)

// thenCheck calls the server's own postProcessor, and logs what is wrong with the finished document. It adds no error,
// because an error there stops the server.
func thenCheck[Document any](own postProcessor[Document], read func(*Document) *outline) postProcessor[Document] {
	return func(document *Document) (*Document, error) {
		var err error
		if own != nil {
			document, err = own(document)
		}
		if err == nil && document != nil {
			read(document).logProblems()
		}
		return document, err
	}
}

// An outline is what is checked of a document of either version.
type outline struct {
	version, referencePrefix string

	models, references         sets.Set[string]
	modeledKinds, patchedKinds sets.Set[string]
}

func newOutline(version, referencePrefix string) *outline {
	return &outline{
		version: version, referencePrefix: referencePrefix,
		models: sets.New[string](), references: sets.New[string](),
		modeledKinds: sets.New[string](), patchedKinds: sets.New[string](),
	}
}

func outlineV2(document *spec.Swagger) *outline {
	o := newOutline("v2", v2ReferencePrefix)
	o.referenceCollector().WalkRoot(document)
	for name, model := range document.Definitions {
		o.addModel(name, &model)
	}
	if document.Paths != nil {
		for _, path := range document.Paths.Paths {
			if path.Patch != nil {
				o.addPatch(path.Patch.Extensions)
			}
		}
	}
	return o
}

func outlineV3(document *spec3.OpenAPI) *outline {
	o := newOutline("v3", v3ReferencePrefix)
	if document.Components != nil {
		for name, model := range document.Components.Schemas {
			if model != nil {
				o.referenceCollector().WalkSchema(model)
				o.addModel(name, model)
			}
		}
	}
	if document.Paths != nil {
		for _, path := range document.Paths.Paths {
			if path != nil && path.Patch != nil {
				o.addPatch(path.Patch.Extensions)
			}
		}
	}
	return o
}

func (o *outline) referenceCollector() *schemamutation.Walker {
	return &schemamutation.Walker{
		SchemaCallback: schemamutation.SchemaCallBackNoop,
		RefCallback: func(ref *spec.Ref) *spec.Ref {
			// A reference with the other version's prefix keeps it, and so matches no model.
			if _, isModel := cutReferencePrefix(ref.String()); isModel {
				o.references.Insert(strings.TrimPrefix(ref.String(), o.referencePrefix))
			}
			return ref
		},
	}
}

func (o *outline) addModel(name string, model *spec.Schema) {
	// Clients disagree on how a slash in a name is escaped, so some cannot find such a model in either form.
	if !strings.Contains(name, "/") && !strings.Contains(name, "~1") {
		o.models.Insert(name)
	}
	for _, kind := range kindsOf(model) {
		o.modeledKinds.Insert(kindName(kind))
	}
}

// addPatch leaves out a proxy subresource, which has the method PATCH but another action.
func (o *outline) addPatch(operation spec.Extensions) {
	var kind metav1.GroupVersionKind
	action, _ := operation.GetString("x-kubernetes-action")
	if action == "patch" && operation.GetObject(kindExtension, &kind) == nil {
		o.patchedKinds.Insert(kindName(kind))
	}
}

func (o *outline) logProblems() {
	if unresolved := o.references.Difference(o.models); unresolved.Len() > 0 {
		klog.ErrorS(nil, "The OpenAPI document has references that clients cannot resolve",
			"openAPI", o.version, "references", sets.List(unresolved),
			"fix", "Begin each reference with "+o.referencePrefix+". Define each model under a name without a slash, "+
				"and list it in the Dependencies of the definitions that refer to it. "+
				"Running openapi-gen with --output-model-name-file does all that.")
	}
	if unmodeled := o.patchedKinds.Difference(o.modeledKinds); unmodeled.Len() > 0 {
		klog.ErrorS(nil, "The OpenAPI document has no model for some kinds, which server-side apply and kubectl need",
			"openAPI", o.version, "kinds", sets.List(unmodeled),
			"fix", "Pass every scheme that holds these kinds to openapi.NewDefinitionNamer, and return that "+
				"namer's extensions from GetDefinitionName.")
	}
}

func kindName(kind metav1.GroupVersionKind) string {
	return kind.Kind + "." + kind.Version + "." + kind.Group
}
