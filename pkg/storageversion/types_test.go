package storageversion

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/randfill"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

func TestPublicTypesShowAllThatIsStored(t *testing.T) {
	var stored struct {
		Record  record.Record
		Replica record.Replica
	}
	randfill.NewWithSeed(1).NilChance(0).Funcs(
		func(details *json.RawMessage, _ randfill.Continue) { *details = json.RawMessage(`{}`) },
		func(metadata *metav1.ObjectMeta, _ randfill.Continue) { metadata.Name = "name" },
	).Fill(&stored)
	shown := public[struct {
		Record  Record
		Replica Replica
	}](stored)
	if jsonOf(shown) != jsonOf(stored) {
		t.Errorf("%s is shown as %s", jsonOf(stored), jsonOf(shown))
	}
}
