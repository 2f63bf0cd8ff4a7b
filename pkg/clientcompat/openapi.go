package clientcompat

import (
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const (
	kindExtension     = "x-kubernetes-group-version-kind"
	v2ReferencePrefix = "#/definitions/"
	v3ReferencePrefix = "#/components/schemas/"
)

func fixOpenAPIV2(config *common.Config) {
	config.GetDefinitionName = restFriendly(config.GetDefinitionName)
	repairer := referenceRepairer{prefix: v2ReferencePrefix, rename: config.GetDefinitionName}
	config.GetDefinitions = repairer.wrap(config.GetDefinitions)
	config.Definitions = repairer.repairDefinitions(config.Definitions)
	check := thenCheck(config.PostProcessSpec, outlineV2)
	config.PostProcessSpec = func(document *spec.Swagger) (*spec.Swagger, error) {
		document, err := check(document)
		if err == nil && document != nil {
			removeForeignKinds(document)
		}
		return document, err
	}
}

func fixOpenAPIV3(config *common.OpenAPIV3Config) {
	config.GetDefinitionName = restFriendly(config.GetDefinitionName)
	repairer := referenceRepairer{prefix: v3ReferencePrefix, rename: config.GetDefinitionName}
	config.GetDefinitions = repairer.wrap(config.GetDefinitions)
	config.Definitions = repairer.repairDefinitions(config.Definitions)
	config.PostProcessSpec = thenCheck(config.PostProcessSpec, outlineV3)
}
