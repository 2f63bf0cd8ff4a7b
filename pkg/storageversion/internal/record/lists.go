package record

import "slices"

// The format stores sets as lists. These functions keep the order, so that an unchanged set has unchanged bytes.

// Without returns the elements of a that are not in b.
func Without(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(s string) bool { return slices.Contains(b, s) })
}

// Union returns a, followed by the elements of b that it lacks.
func Union(a []string, b ...string) []string {
	union := slices.Clone(a)
	for _, s := range b {
		if !slices.Contains(union, s) {
			union = append(union, s)
		}
	}
	return union
}

// Intersection returns the elements of a that are also in b.
func Intersection(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(s string) bool { return !slices.Contains(b, s) })
}
