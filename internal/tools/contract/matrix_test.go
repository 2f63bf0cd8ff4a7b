//go:build matrix

package contract

import "testing"

func TestEachMutantBreaksNoOtherRule(t *testing.T) {
	testMutants(t, 12, func(string) []rule { return allRules() })
}
