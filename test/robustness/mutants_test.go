//go:build matrix

package robustness

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// mutant is the server with one piece of pkg/storageversion replaced.
type mutant struct {
	file, from, to string
	want           error
}

// The whole test, and not only its judge, must be able to find a broken server.
func TestBrokenServersAreCaught(t *testing.T) {
	const maxSeeds = 8
	for name, m := range map[string]mutant{
		"writes are not fenced": {"internal/coordinator/guard.go",
			"g.commit(ctx, c.KV, key, revision, nil, ops...)",
			"commitAt(ctx, c.KV, key, revision, []clientv3.Cmp{g.sameEpoch()}[:0], ops...)", errUnlisted},
		"a fenced write is acknowledged": {"internal/fence/store.go",
			"s.onFenced()", "return nil", errLostWrite},
		"a migration skips objects": {"internal/migrate/pass.go",
			"if plans[i].value == nil {", "if plans[i].value == nil || i == 3 {", errUnlisted},
		"a migration overwrites newer writes": {"internal/coordinator/objects.go",
			"key, kv.ModRevision, nil, put", `"?", 0, nil, put`, errLostWrite},
		"any release may join": {"internal/record/rules.go",
			"if len(unknown) == 0 {", "if len(unknown) >= 0 {", errUnreadable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broken := programs{current: m.build(t)}
			for seed := uint64(1); seed <= maxSeeds; seed++ {
				var err error
				laneErr := controlplane.Run(t.Context(), func(t controlplane.T) {
					err = newLane(t).run(t.Context(), broken, seed).err
				})
				if laneErr != nil {
					t.Fatal(laneErr)
				}
				if errors.Is(err, m.want) {
					t.Logf("caught by seed %d: %v", seed, err)
					return
				}
				t.Logf("not caught by seed %d: %v", seed, err)
			}
			t.Errorf("none of %d seeds ended in %q", maxSeeds, m.want)
		})
	}
}

func (m mutant) build(t *testing.T) string {
	root := controlplane.Root(t)
	dir := t.TempDir()
	original := filepath.Join(root, "pkg", "storageversion", m.file)
	source, err := os.ReadFile(original)
	if err != nil || strings.Count(string(source), m.from) != 1 {
		t.Fatalf("%s must hold %q once: %v", m.file, m.from, err)
	}
	mutated := filepath.Join(dir, "mutant.go")
	overlay := filepath.Join(dir, "overlay.json")
	binary := filepath.Join(dir, "mutant")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {original: mutated}})
	err = errors.Join(err, os.WriteFile(overlay, mapping, 0o600),
		os.WriteFile(mutated, []byte(strings.Replace(string(source), m.from, m.to, 1)), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	controlplane.GoBuild(t, root, binary, "-overlay", overlay, controlplane.Skewsafe)
	return binary
}
