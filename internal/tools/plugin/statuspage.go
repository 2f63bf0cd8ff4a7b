package plugin

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// statusJSON is the output of status -o json.
type statusJSON struct {
	// Settled is true if every group is.
	Settled bool `json:"settled"`
	// OldestSafeRelease is that of the groups. It is empty if it is unknown, or if they differ.
	OldestSafeRelease string      `json:"oldestSafeRelease"`
	Groups            []groupJSON `json:"groups"`
	// Replicas and Records are those of all groups, in the form in which the sample server serves them.
	Replicas []v1beta1.ServerReplica `json:"replicas"`
	Records  []v1beta1.StorageRecord `json:"records"`
}

type groupJSON struct {
	Name              string `json:"name"`
	Settled           bool   `json:"settled"`
	OldestSafeRelease string `json:"oldestSafeRelease"`
}

func (s status) asJSON() statusJSON {
	out := statusJSON{Settled: s.firstUnmet(settled) == nil, OldestSafeRelease: s.groups[0].oldestSafeRelease()}
	for _, g := range s.groups {
		out.Groups = append(out.Groups, groupJSON{g.name, settled(g) == nil, g.oldestSafeRelease()})
		if g.oldestSafeRelease() != out.OldestSafeRelease {
			out.OldestSafeRelease = ""
		}
		for _, replica := range g.Replicas {
			out.Replicas = append(out.Replicas, replica.asObject())
		}
		for _, record := range g.Records {
			out.Records = append(out.Records, record.asObject())
		}
	}
	return out
}

func (s status) page() *page {
	p := &page{}
	for i, g := range s.groups {
		if i > 0 {
			p.line("")
		}
		p.line("Group: %s", g.name)
		p.line("")
		p.table(g.replicas())
		if hostAPIs := g.hostAPIs(); len(hostAPIs) > 1 {
			p.table(hostAPIs)
		}
		if warnings := g.warnings(); len(warnings) > 0 {
			p.table(warnings)
		}
		p.table(g.records())
		p.table(g.notes())
		if g.WriteError != "" {
			p.line("The replica that answered cannot store objects: %s", g.WriteError)
		}
		p.line("The oldest release that is safe to roll back to is %s.", cmp.Or(g.oldestSafeRelease(), "unknown"))
	}
	return p
}

func (g group) replicas() [][]string {
	rows := [][]string{{"REPLICA", "RELEASE", "MIN COMPATIBILITY", "PREFERS", "DECODES", "AGE"}}
	for _, replica := range g.Replicas {
		var prefers, decodes []string
		for _, resource := range replica.Resources {
			prefers = append(prefers, resource.PreferredVersion)
			decodes = append(decodes, resource.DecodableVersions...)
		}
		rows = append(rows, []string{
			replica.Name, replica.Release, replica.MinCompatibility,
			short(prefers...), short(decodes...), duration.HumanDuration(time.Since(replica.CreationTimestamp.Time)),
		})
	}
	return rows
}

func (g group) records() [][]string {
	rows := [][]string{{"RESOURCE", "ENCODING", "PERSISTED", "NEWER FIELDS", "MIGRATION"}}
	for _, record := range g.Records {
		migration := "complete"
		if !record.migrated() {
			migration = bar(record.Migration)
		}
		rows = append(rows, []string{
			record.Name, short(record.State.EncodingVersion), short(record.State.PersistedVersions...),
			cmp.Or(strings.Join(record.State.PersistedFields, ","), "-"), migration,
		})
	}
	return rows
}

// notes has a row for each condition and each blocker.
func (g group) notes() [][]string {
	var rows [][]string
	for _, record := range g.Records {
		for _, c := range record.Conditions {
			rows = append(rows, []string{record.Name, c.Type + "=" + string(c.Status), c.Message})
		}
		if record.Migration != nil {
			for _, blocker := range record.Migration.Blockers {
				rows = append(rows, []string{record.Name, "Blocked by", blocker.Object + ": " + blocker.Reason})
			}
		}
	}
	return rows
}

func (r storedRecord) progress() string {
	return fmt.Sprintf("%s to %s %s", r.Name, short(r.State.EncodingVersion), bar(r.Migration))
}

func bar(m *storageversion.Migration) string {
	const width = 30
	m = cmp.Or(m, &storageversion.Migration{})
	done := int(min(max(m.Processed, 0)*width/max(m.Total, 1), width))
	return fmt.Sprintf("[%s%s] %d/%d", strings.Repeat("#", done), strings.Repeat("-", width-done), m.Processed, m.Total)
}

// short joins the distinct apiVersions without their group.
func short(apiVersions ...string) string {
	var versions []string
	for _, apiVersion := range apiVersions {
		versions = append(versions, path.Base(apiVersion))
	}
	slices.Sort(versions)
	return strings.Join(slices.Compact(versions), ",")
}

// hostAPIs has a row for each outcome, so replicas that agree share one.
func (g group) hostAPIs() [][]string {
	type outcome struct{ resource, state, version, reason string }
	var outcomes []outcome
	names := map[outcome][]string{}
	for _, replica := range g.Replicas {
		for _, api := range replica.hostAPIs() {
			version := cmp.Or(api.Version, "-")
			o := outcome{resource: api.Resource, state: api.State, version: version, reason: api.Reason}
			if api.StaleSince != nil {
				o.state += ", stale for " + duration.HumanDuration(time.Since(api.StaleSince.Time))
			}
			if api.BlocksWrites {
				o.state += ", blocks writes"
			}
			if names[o] == nil {
				outcomes = append(outcomes, o)
			}
			names[o] = append(names[o], replica.Name)
		}
	}
	rows := [][]string{{"HOST API", "STATE", "VERSION", "REPLICAS", "REASON"}}
	for _, o := range outcomes {
		replicas := "all"
		if len(names[o]) < len(g.Replicas) {
			replicas = strings.Join(names[o], ",")
		}
		rows = append(rows, []string{o.resource, o.state, o.version, replicas, o.reason})
	}
	return rows
}

// warnings has a row for each warning of each replica.
func (g group) warnings() [][]string {
	var rows [][]string
	for _, replica := range g.Replicas {
		for _, api := range replica.hostAPIs() {
			for warning := range strings.Lines(api.Warnings) {
				rows = append(rows, []string{replica.Name, "Warning", strings.TrimSpace(warning)})
			}
		}
	}
	return rows
}
