package record

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAgreementKeepsTheInvariantsInRandomFleets(t *testing.T) {
	const seed = 1
	random := rand.New(rand.NewPCG(seed, 0))
	some := func(of ...string) []string {
		return slices.DeleteFunc(slices.Clone(of), func(string) bool { return random.IntN(2) == 0 })
	}
	for range 2000 {
		s := State{PersistedVersions: Union([]string{"a"}, some("b", "c")...), PersistedFields: some("x", "y")}
		s.EncodingVersion, s.AllowedFields = s.PersistedVersions[random.IntN(len(s.PersistedVersions))], some(s.PersistedFields...)
		members := make([]Replica, 1+random.IntN(3))
		for i := range members {
			support := Support{DecodableVersions: Union(s.PersistedVersions, some("b", "c")...), KnownFields: Union(s.PersistedFields, some("x", "y")...)}
			support.PreferredVersion, support.AllowedFields = support.DecodableVersions[random.IntN(len(support.DecodableVersions))], some(support.KnownFields...)
			members[i].Resources = map[string]Support{"r": support}
		}

		next, verdict := Agree("r", s, members)
		describe := fmt.Sprintf("seed %d: %+v became %+v among %+v", seed, s, next, members)
		if len(Without(Union(s.PersistedVersions, next.EncodingVersion), next.PersistedVersions))+len(Without(Union(s.PersistedFields, next.AllowedFields...), next.PersistedFields)) > 0 {
			t.Fatal("something may be stored off the record; " + describe)
		}
		unanimous := true
		for _, m := range members {
			support := m.Resources["r"]
			unanimous = unanimous && support.PreferredVersion == next.EncodingVersion
			if len(Without(next.PersistedVersions, support.DecodableVersions))+len(Without(next.PersistedFields, support.KnownFields))+len(Without(next.AllowedFields, support.AllowedFields)) > 0 {
				t.Fatal("a member was overruled; " + describe)
			}
		}
		if unanimous != (verdict.Status == metav1.ConditionTrue) || next.EncodingVersion != s.EncodingVersion && !unanimous {
			t.Fatal("the switch or the verdict is wrong; " + describe)
		}
	}
}
