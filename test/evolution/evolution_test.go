// Package evolution tests that a release which the storage record names as a safe rollback really is one. Package plan
// invents the releases, and the program in the directory oracle runs them.
package evolution

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/skewsafe/skewsafe/test/evolution/plan"
)

// seedsPerProgram bounds the number of types that are compiled at once.
const seedsPerProgram = 4

var (
	firstSeed = flag.Uint64("first-seed", 0, "the first seed to run")
	seedCount = flag.Uint64("seeds", seedsPerProgram, "how many seeds to run")
)

func TestTheOlderBuildIsTheOracle(t *testing.T) {
	for seeds := range slices.Chunk(seedRange(*firstSeed, *seedCount), seedsPerProgram) {
		output, err := buildOracle(t, seeds, nil).run(t, seeds...)
		t.Log(output)
		if err != nil {
			t.Errorf("seeds %v: %v. Run one again with -first-seed=N -seeds=1", seeds, err)
		}
	}
}

func seedRange(first, count uint64) []uint64 {
	var seeds []uint64
	for i := range count {
		seeds = append(seeds, first+i)
	}
	return seeds
}

// oracle is the path of the program.
type oracle string

// buildOracle compiles in the Go types of the seeds, which cannot be made at run time. replaced holds the contents of
// other files to add or replace.
func buildOracle(t *testing.T, seeds []uint64, replaced map[string]string) oracle {
	t.Helper()
	dir := t.TempDir()
	write := func(content []byte) string {
		file, err := os.CreateTemp(dir, "")
		must(t, err)
		must(t, file.Close())
		must(t, os.WriteFile(file.Name(), content, 0o600))
		return file.Name()
	}
	sources := map[string]string{"widgets/generated.go": plan.Source(seeds)}
	maps.Copy(sources, replaced)
	files := map[string]string{}
	for name, source := range sources {
		files[name] = write([]byte(source))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": files})
	must(t, err)

	program := filepath.Join(dir, "oracle")
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-w",
		"-overlay="+write(overlay), "-o", program, "./oracle")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the oracle: %v\n%s", err, out)
	}
	return oracle(program)
}

func (o oracle) run(t *testing.T, seeds ...uint64) (output string, err error) {
	run := exec.CommandContext(t.Context(), string(o))
	for _, seed := range seeds {
		run.Args = append(run.Args, fmt.Sprint(seed))
	}
	out, err := run.CombinedOutput()
	return string(out), err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
