package clientcompat

import (
	"maps"
	"strings"

	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/schemamutation"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

type definitionMap = map[string]common.OpenAPIDefinition

// A referenceRepairer corrects references that name a model by Go import path, or that have the prefix of the other
// OpenAPI version. DefaultOpenAPIV3Config caches the first sort, and hand-written definitions often have the second.
type referenceRepairer struct {
	prefix string
	// rename may be nil.
	rename namer
}

func (r referenceRepairer) wrap(generate common.GetOpenAPIDefinitions) common.GetOpenAPIDefinitions {
	if generate == nil {
		return nil
	}
	return func(ref common.ReferenceCallback) definitionMap { return r.repairDefinitions(generate(ref)) }
}

// repairDefinitions returns a corrected copy. Generating cached definitions again would lose the server's own changes
// to them.
func (r referenceRepairer) repairDefinitions(original definitionMap) definitionMap {
	walker := schemamutation.Walker{SchemaCallback: schemamutation.SchemaCallBackNoop, RefCallback: r.repairReference}
	repaired := maps.Clone(original)
	for model, definition := range original {
		definition.Schema = *walker.WalkSchema(&definition.Schema)
		repaired[model] = definition
	}
	return repaired
}

func (r referenceRepairer) repairReference(ref *spec.Ref) *spec.Ref {
	escaped, isModel := cutReferencePrefix(ref.String())
	if !isModel {
		return ref
	}
	if strings.Contains(escaped, "~1") && r.rename != nil {
		name, _ := r.rename(strings.NewReplacer("~1", "/", "~0", "~").Replace(escaped))
		escaped = common.EscapeJsonPointer(name)
	}
	if r.prefix+escaped == ref.String() {
		return ref
	}
	repaired := spec.MustCreateRef(r.prefix + escaped)
	return &repaired
}

// cutReferencePrefix returns the model's name from a reference of either OpenAPI version.
func cutReferencePrefix(reference string) (escapedName string, isModel bool) {
	if name, ok := strings.CutPrefix(reference, v2ReferencePrefix); ok {
		return name, true
	}
	return strings.CutPrefix(reference, v3ReferencePrefix)
}
