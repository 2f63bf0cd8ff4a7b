package record

import (
	"fmt"
	"maps"
	"slices"
)

// maxDigests is how many releases, the latest, keep their digests in etcd.
const maxDigests = 4

// Running is what the rules for Releases need to know about a live replica.
type Running struct {
	Release, Minimum Release
	// Source is its MinCompatibilitySource.
	Source string
}

// Running returns the live replicas of the groups, except the one named and those whose member key is damaged.
func (s Snapshot) Running(groups []string, except string) []Running {
	var running []Running
	for _, group := range groups {
		for _, member := range s.Members[group] {
			release, releaseErr := ParseRelease(member.Release)
			minimum, minimumErr := ParseRelease(member.MinCompatibility)
			if member.Name != except && releaseErr == nil && minimumErr == nil {
				running = append(running, Running{Release: release, Minimum: minimum, Source: member.MinCompatibilitySource})
			}
		}
	}
	return running
}

// LowestMinimum returns the lowest minimum compatibility version of the replicas, of which there must be one.
func LowestMinimum(running []Running) Release {
	return slices.MinFunc(running, func(a, b Running) int { return a.Minimum.Compare(b.Minimum) }).Minimum
}

// Follow returns r as it must be while these replicas run.
func (r Releases) Follow(running []Running) Releases {
	if len(running) == 0 {
		return r
	}
	// What every replica has been told to finalize stays finalized when the flag is removed.
	if !slices.ContainsFunc(running, func(replica Running) bool { return replica.Source == MinimumFromEtcd }) {
		r.Minimum = Latest(r.Minimum, LowestMinimum(running))
	}
	for _, replica := range running {
		r.Last = Earliest(r.Last, replica.Release)
		r.Minimum = Earliest(r.Minimum, replica.Release)
		switch replica.Source {
		case MinimumExplicit:
			r.Minimum = Earliest(r.Minimum, replica.Minimum)
		case "":
			r.DroppedThrough = Latest(r.DroppedThrough, replica.Release)
		}
	}
	return r
}

// Serve returns r while a replica of release, which has been ready, runs beside the others. Only this raises Last,
// because a member key does not show whether its replica has been ready.
func (r Releases) Serve(release Release, others []Running) Releases {
	if !slices.ContainsFunc(others, func(other Running) bool { return !other.Release.AtLeast(release) }) {
		r.Last = release
	}
	return r
}

// BeginRollout returns r once a replica of release has become ready beside the others. If that begins a rollout, it
// finalizes the release that the rollout replaces. A restart or a rollback begins none.
func (r Releases) BeginRollout(release Release, others []Running) Releases {
	rollsBack := r.Rollout.AtLeast(release) &&
		slices.ContainsFunc(others, func(other Running) bool { return other.Release == r.Rollout })
	if !r.Last.AtLeast(release) && release != r.Rollout && !rollsBack {
		r.Minimum = Latest(r.Minimum, r.Last)
		r.Rollout = release
	}
	return r
}

// Digests holds a Digest for each kind that a release stores.
type Digests map[string]Digest

// Digest has a hash of each part of a kind's stored shape. A hash is empty if the history does not show that part.
type Digest struct {
	Paths   string `json:"paths"`
	Types   string `json:"types,omitempty"`
	Numbers string `json:"numbers,omitempty"`
}

func (d Digest) contradicts(other Digest) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return d.Paths != other.Paths || differ(d.Types, other.Types) || differ(d.Numbers, other.Numbers)
}

// contradiction returns a kind about which d and other disagree, or "".
func (d Digests) contradiction(other Digests) string {
	for _, kind := range Union(slices.Sorted(maps.Keys(d)), slices.Sorted(maps.Keys(other))...) {
		if d[kind].contradicts(other[kind]) {
			return kind
		}
	}
	return ""
}

// Build is what a binary knows about the types of its own release, and of the earlier ones.
type Build struct {
	Release Release
	Digests func(Release) Digests
	// Overrides makes its digests replace those that contradict them.
	Overrides bool
}

// WithDigests returns r with the build's digests of the releases. It returns a FatalError if the build contradicts a
// digest in r, because what two builds of one release add is not gated.
func (r Releases) WithDigests(build Build, releases ...Release) (Releases, error) {
	digests := map[Release]Digests{}
	for _, release := range releases {
		if own := build.Digests(release); len(own) > 0 {
			digests[release] = own
		}
	}
	for _, release := range slices.SortedFunc(maps.Keys(r.Digests), Release.Compare) {
		digests[release] = r.Digests[release]
		if !build.Release.AtLeast(release) {
			continue
		}
		own := build.Digests(release)
		kind := own.contradiction(r.Digests[release])
		if kind != "" && !build.Overrides {
			return r, FatalError{fmt.Sprintf("the types of %s in release %s differ from those of the build that used this "+
				"etcd before, so the difference would not be gated. Nothing was changed. Restore the schema history of "+
				"that build, raise the release, and update the history again. In a development cluster, start once with "+
				"--storage-accept-changed-types instead", kind, release)}
		}
		if kind != "" {
			digests[release] = own
		}
	}
	for len(digests) > maxDigests {
		delete(digests, Earliest(slices.Collect(maps.Keys(digests))...))
	}
	r.Digests = digests
	return r, nil
}
