package record

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

// Release is a release of the adopting server, such as 1.2.
type Release struct{ Major, Minor uint }

// ReleaseOf drops all but the major and minor numbers of v.
func ReleaseOf(v *version.Version) Release { return Release{Major: v.Major(), Minor: v.Minor()} }

// ParseRelease accepts only "major.minor". A replica knows its release without the patch number, so it would treat
// "1.2.3" as later than its own 1.2.
func ParseRelease(text string) (Release, error) {
	v, err := version.ParseMajorMinor(text)
	if err != nil || v.String() != text {
		return Release{}, fmt.Errorf("must be a release such as \"1.2\", not %q", text)
	}
	return ReleaseOf(v), nil
}

// Compare orders releases, oldest first.
func (r Release) Compare(other Release) int {
	return cmp.Or(cmp.Compare(r.Major, other.Major), cmp.Compare(r.Minor, other.Minor))
}

// AtLeast reports whether r is other, or later.
func (r Release) AtLeast(other Release) bool { return r.Compare(other) >= 0 }

func (r Release) String() string { return fmt.Sprintf("%d.%d", r.Major, r.Minor) }

// Compatibility holds a replica's version flags.
type Compatibility struct {
	// Component is the server's name in those flags.
	Component string
	// Release is its --emulated-version. It decides what the replica can read.
	Release Release
	// Minimum is its --min-compatibility-version. It decides what the replica writes. If the binary's release decided
	// that, a rollback would become impossible as soon as a rollout finished.
	Minimum Release
}

// Flag returns the setting under which a replica stays compatible with release.
func (c Compatibility) Flag(release Release) string {
	return fmt.Sprintf("--min-compatibility-version=%s=%s", c.Component, release)
}

// Latest returns the latest of the releases, or 0.0 if there are none.
func Latest(releases ...Release) Release {
	return slices.MaxFunc(append([]Release{{}}, releases...), Release.Compare)
}

// Earliest returns the earliest of the releases, of which there must be one.
func Earliest(releases ...Release) Release { return slices.MinFunc(releases, Release.Compare) }

// MarshalText implements encoding.TextMarshaler.
func (r Release) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Release) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRelease(string(text))
	return err
}
