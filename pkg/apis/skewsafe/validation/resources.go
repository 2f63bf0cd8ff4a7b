package validation

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// validateResources is needed because a type that is embedded from k8s.io/api comes without validation or defaults.
func validateResources(resources corev1.ResourceRequirements, path *field.Path) field.ErrorList {
	errs := slices.Concat(
		validateQuantities(resources.Limits, nil, path.Child("limits")),
		validateQuantities(resources.Requests, resources.Limits, path.Child("requests")),
	)
	claimed := sets.New[string]()
	for i, claim := range resources.Claims {
		namePath := path.Child("claims").Index(i).Child("name")
		for _, problem := range content.IsDNS1123Label(claim.Name) {
			errs = append(errs, field.Invalid(namePath, claim.Name, problem))
		}
		if claimed.Has(claim.Name) {
			errs = append(errs, field.Duplicate(namePath, claim.Name))
		}
		claimed.Insert(claim.Name)
	}
	return errs
}

func validateQuantities(quantities, limits corev1.ResourceList, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for _, name := range slices.Sorted(maps.Keys(quantities)) {
		quantity := quantities[name]
		keyPath := path.Key(string(name))
		for _, problem := range content.IsLabelKey(string(name)) {
			errs = append(errs, field.Invalid(keyPath, name, problem))
		}
		if quantity.Sign() < 0 {
			errs = append(errs, field.Invalid(keyPath, quantity.String(), "must not be negative"))
		}
		if limit, limited := limits[name]; limited && quantity.Cmp(limit) > 0 {
			errs = append(errs, field.Invalid(keyPath, quantity.String(), "must not exceed the limit of "+limit.String()))
		}
	}
	return errs
}
