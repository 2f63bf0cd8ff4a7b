package shape

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

type namedElement struct {
	Name string `json:"name"`
	Size int    `json:"size"`
}

type collections struct {
	Label string                  `json:"label"`
	List  []namedElement          `json:"list"`
	Map   map[string]namedElement `json:"map"`
}

var (
	collectionsTree = TreeOf(reflect.TypeFor[collections]())
	removedPaths    = []string{"list[*].removed", "map[*].removed"}
)

// keepCase holds the arguments of Keep, and its expected result.
type keepCase struct{ stored, before, update, want string }

func (c keepCase) run(t testing.TB) {
	got, lost := collectionsTree.Keep(removedPaths, []byte(c.stored), func() []byte { return []byte(c.before) }, []byte(c.update))
	if string(got) != c.want+"\n" || len(lost) > 0 {
		t.Fatalf("got %.200s and lost %v, want %.200s", got, lost, c.want)
	}
}

// newKeepCases returns updates of a list or a map in which each element has a removed field.
func newKeepCases(elementCount int) map[string]keepCase {
	// Each format takes the element's index.
	formatElements := func(format string) []string {
		elements := make([]string, elementCount)
		for i := range elements {
			elements[i] = fmt.Sprintf(format, i)
		}
		return elements
	}
	formatList := func(format string) string { return `"list":[` + strings.Join(formatElements(format), ",") + `]}` }
	formatMap := func(format string) string {
		return `"map":{` + strings.Join(formatElements(`"k%[1]d":`+format), ",") + `}}`
	}
	formatReversedList := func(format string) string {
		elements := formatElements(format)
		slices.Reverse(elements)
		return `"list":[` + strings.Join(elements, ",") + `]}`
	}
	newCase := func(original, updated func(string) string, size string) keepCase {
		return keepCase{
			stored: `{` + original(`{"name":"n%[1]d","size":1,"removed":%[1]d}`),
			before: `{` + original(`{"name":"n%[1]d","size":1}`),
			update: `{"label":"x",` + updated(`{"name":"n%[1]d","size":`+size+`}`),
			want:   `{"label":"x",` + updated(`{"name":"n%[1]d","size":`+size+`,"removed":%[1]d}`),
		}
	}
	return map[string]keepCase{
		"unchanged list":   newCase(formatList, formatList, "1"),
		"reversed list":    newCase(formatList, formatReversedList, "1"),
		"changed elements": newCase(formatList, formatReversedList, "2"),
		"map":              newCase(formatMap, formatMap, "2"),
	}
}

func TestKeepAllocatesLinearlyInTheElementCount(t *testing.T) {
	small, large := newKeepCases(100), newKeepCases(1000)
	for name := range small {
		countAllocations := func(c keepCase) float64 { return testing.AllocsPerRun(1, func() { c.run(t) }) }
		if ratio := countAllocations(large[name]) / countAllocations(small[name]); ratio > 12 {
			t.Errorf("%s: 10 times the elements need %.0f times the allocations", name, ratio)
		}
	}
}

func TestKeepMatchesEachListElementOnce(t *testing.T) {
	const (
		stored = `{"list":[{"name":"a","size":1,"removed":1},{"name":"a","size":1,"removed":2}]}`
		before = `{"list":[{"name":"a","size":1},{"name":"a","size":1}]}`
	)
	for _, c := range []struct {
		update, want string
		wantLost     bool
	}{
		{update: before, want: stored},
		{
			update: `{"list":[{"name":"a","size":2},{"name":"a","size":1}]}`,
			want:   `{"list":[{"name":"a","size":2,"removed":2},{"name":"a","size":1,"removed":1}]}`,
		},
		{
			update: `{"list":[{"name":"a","size":1}]}`,
			want:   `{"list":[{"name":"a","size":1,"removed":1}]}`, wantLost: true,
		},
		{
			update: `{"list":[{"name":"a","size":2}]}`,
			want:   `{"list":[{"name":"a","size":2,"removed":1}]}`, wantLost: true,
		},
		{
			update: `{"list":[{"name":"a","size":2},{"name":"a","size":3}]}`,
			want:   `{"list":[{"name":"a","size":2},{"name":"a","size":3}]}`, wantLost: true,
		},
	} {
		got, lost := collectionsTree.Keep(removedPaths, []byte(stored), func() []byte { return []byte(before) }, []byte(c.update))
		if string(got) != c.want+"\n" || (len(lost) > 0) != c.wantLost {
			t.Errorf("%s: got %s and lost %v, want %s", c.update, got, lost, c.want)
		}
	}
}

func BenchmarkKeep(b *testing.B) {
	for _, elementCount := range []int{900, 9000} {
		for name, c := range newKeepCases(elementCount) {
			b.Run(fmt.Sprint(name, "/", elementCount), func(b *testing.B) {
				for b.Loop() {
					c.run(b)
				}
			})
		}
	}
}

func BenchmarkMissing(b *testing.B) {
	for _, elementCount := range []int{900, 9000} {
		c := newKeepCases(elementCount)["unchanged list"]
		b.Run(fmt.Sprint(elementCount), func(b *testing.B) {
			for b.Loop() {
				Missing([]byte(c.before), []byte(c.stored))
			}
		})
	}
}
