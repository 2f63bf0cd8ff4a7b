package install

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/pflag"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	logsapi "k8s.io/component-base/logs/api/v1"

	"github.com/skewsafe/skewsafe/internal/tools/plugin"
	"github.com/skewsafe/skewsafe/pkg/apiserver"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// checkReference compares the rows of docs/reference.md whose first cell matches key with those wanted, but for
// their last cell, which is prose.
func checkReference(t *testing.T, key string, want []string) {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(controlplane.Root(t), "docs/reference.md"))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	rows := regexp.MustCompile("(?m)^\\| (`" + key + ".*)\\|[^|]+\\|$")
	markup := strings.NewReplacer("`", "", "|", "", ",", "")
	for _, row := range rows.FindAllStringSubmatch(string(page), -1) {
		got = append(got, strings.Join(strings.Fields(markup.Replace(row[1])), " "))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("docs/reference.md has:\n%s\n\nThe programs have:\n%s",
			strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// serverCommand sets up global feature gates, so a process can make only one.
var serverCommand = sync.OnceValue(apiserver.NewCommand)

func TestReferenceListsEveryFlag(t *testing.T) {
	server := serverCommand()
	generic := pflag.NewFlagSet("generic", pflag.PanicOnError)
	serveroptions.NewServerRunOptions().AddUniversalFlags(generic)
	serveroptions.NewRecommendedOptions("", nil).AddFlags(generic)
	logsapi.AddFlags(logsapi.NewLoggingConfiguration(), generic)

	var want []string
	add := func(command string, flags *pflag.FlagSet) {
		flags.VisitAll(func(f *pflag.Flag) {
			if command != "" || generic.Lookup(f.Name) == nil {
				want = append(want, strings.TrimSpace(command+" --"+f.Name+" "+f.DefValue))
			}
		})
	}
	add("", server.Flags())
	for _, command := range plugin.NewCommand(genericiooptions.NewTestIOStreamsDiscard()).Commands() {
		add(command.Name(), command.LocalFlags())
	}
	checkReference(t, `(?:\w+ )?--`, want)
}

// checkMetricsReference needs a server that uses every feature with a metric.
func checkMetricsReference(t *testing.T, s *controlplane.Server) {
	t.Helper()
	response, err := controlplane.Get(t, s.Config(), "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	var want []string
	families := regexp.MustCompile(`(?m)^# TYPE (skewsafe_\S+ \S+)\n(.*)`)
	for _, family := range families.FindAllStringSubmatch(response.Body, -1) {
		row := family[1]
		for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(family[2], -1) {
			row += " " + label[1]
		}
		want = append(want, row)
	}
	checkReference(t, "skewsafe_", want)
}
