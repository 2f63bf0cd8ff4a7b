//go:build matrix

package evolution

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/evolution/plan"
)

// A mutant takes one rule out of pkg/storageversion. It inserts code, in which MUTATED is true only for this mutant, so
// that one program serves them all.
type mutant struct {
	file, before, insert string
	// want are the faults of which one must be found.
	want []plan.Fault
}

var (
	// lostData are the faults that the build of a safe release finds.
	lostData     = []plan.Fault{plan.CannotStart, plan.CannotRead, plan.CannotWrite, plan.WrongValue, plan.LostOwner}
	lostRollback = []plan.Fault{plan.LostRollback}
	notRefused   = []plan.Fault{plan.NotRefused}
	refusal      = []plan.Fault{plan.NeedlessRefusal}
)

var mutants = map[string]mutant{
	"an added path is not gated": {"internal/shape/history.go", "if c.Release != parent {",
		"if MUTATED && !IsValue(c.Path) { continue }", lostData},
	"an added enum value is not gated": {"internal/shape/history.go", "if c.Release != parent {",
		"if MUTATED && IsValue(c.Path) { continue }", lostData},
	"a field has no path in a version that was born with it": {"internal/shape/generate.go",
		"updated.linkVersions(", "if MUTATED { return updated, nil }", lostData},
	"the generator accepts a change of type": {"internal/shape/types.go", "for _, c := range h {\n\t\tnow, exists",
		"if MUTATED { return nil }", notRefused},
	"a removed field is not kept": {"internal/fence/unknown.go", "return r.Finalized.AtLeast(g.RemovedBy(",
		"if MUTATED { return true }", lostRollback},
	"a value is dropped without ending the claim": {"internal/fence/update.go",
		"if !a.rules.DroppedBy.AtLeast(drops) {", "if MUTATED { drops = record.Release{} }", lostData},
	"a new subresource is not found": {"peers.go", "if serves && (wholeVersion",
		`serves = serves && !(MUTATED && subresource != "")`, []plan.Fault{plan.FalseNotFound}},
	"the owners in an unknown version are erased": {"internal/fence/owners.go", "for i, entry := range before {",
		"if MUTATED { return drops }", []plan.Fault{plan.LostOwner}},
	"two builds share a release number": {"internal/record/releases.go", `if kind != "" && !build.Overrides {`,
		"if MUTATED { continue }", notRefused},
	"a new installation is not finalized": {"internal/coordinator/releases.go", "return c.compatibility.Release, nil",
		"if MUTATED { return c.compatibility.Minimum, nil }", refusal},
	"the minimum is one release back": {"internal/coordinator/releases.go",
		"for id, e := range v.Entries {\n\t\te.Minimum",
		"if MUTATED { v.compatibility = c.compatibility }", lostRollback},
	"a restart raises the minimum": {"internal/record/releases.go", "rollsBack := ",
		"if MUTATED { r.Minimum = r.Last }", lostRollback},
	"a rollout does not finalize the one before": {"internal/record/releases.go", "rollsBack := ",
		"if MUTATED { return r }", refusal},
}

const mutantVariable = "EVOLUTION_MUTANT"

func TestEveryRuleIsNeeded(t *testing.T) {
	seeds := seedRange(0, 8)
	program := buildOracle(t, seeds, mutatedLibrary(t))
	for some := range slices.Chunk(seeds, seedsPerProgram) {
		t.Run(fmt.Sprint("with every rule, from seed ", some[0]), func(t *testing.T) {
			if output, err := program.run(t, some...); err != nil {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
	for name, m := range mutants {
		t.Run(name, func(t *testing.T) {
			t.Setenv(mutantVariable, name)
			for _, seed := range seeds {
				output, _ := program.run(t, seed)
				_, failure, _ := strings.Cut(output, "Error: ")
				failure, _, _ = strings.Cut(failure, "\n")
				t.Log(cmp.Or(failure, fmt.Sprintf("seed %d passes", seed)))
				found := func(f plan.Fault) bool { return strings.Contains(failure, string(f)) }
				if slices.ContainsFunc(m.want, found) {
					return
				}
			}
			t.Errorf("no seed ends in any of %q", m.want)
		})
	}
}

// mutatedLibrary returns the files of the library that have all the mutants in them.
func mutatedLibrary(t *testing.T) map[string]string {
	const helper = `package %s; import "os"; func mutated(name string) bool { return os.Getenv(%q) == name }`
	files := map[string]string{}
	for name, m := range mutants {
		file, err := filepath.Abs(filepath.Join("../../pkg/storageversion", m.file))
		must(t, err)
		original, err := os.ReadFile(file)
		must(t, err)
		if strings.Count(string(original), m.before) != 1 {
			t.Fatalf("%s must hold %q once", m.file, m.before)
		}
		inserted := strings.ReplaceAll(m.insert, "MUTATED", fmt.Sprintf("mutated(%q)", name))
		files[file] = strings.Replace(cmp.Or(files[file], string(original)), m.before, inserted+"\n"+m.before, 1)
		dir := filepath.Dir(file)
		files[filepath.Join(dir, "mutated.go")] = fmt.Sprintf(helper, filepath.Base(dir), mutantVariable)
	}
	return files
}
