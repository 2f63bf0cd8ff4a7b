package storageversion

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

const (
	minimumFlag  = "min-compatibility-version"
	emulatedFlag = "emulated-version"
)

// compatibility returns the replica's releases. If the minimum is not explicit, it is component-base's default, and the
// one in etcd takes its place.
func (o *Options) compatibility(api API) (c record.Compatibility, explicit bool, err error) {
	c = record.Compatibility{
		Component: api.Component,
		Release:   record.ReleaseOf(api.Release.EmulationVersion()),
		Minimum:   record.ReleaseOf(api.Release.MinCompatibilityVersion()),
	}
	if _, err := o.checkFlag(emulatedFlag, api.Component, c.Release); err != nil {
		return c, false, err
	}
	if o.MinCompatibilityVersion != "" {
		explicit = true
		release := strings.TrimPrefix(o.MinCompatibilityVersion, api.Component+"=")
		if c.Minimum, err = record.ParseRelease(release); err != nil {
			return c, false, fmt.Errorf("--%s of %q %w", minimumFlag, api.Component, err)
		}
	} else if explicit, err = o.checkFlag(minimumFlag, api.Component, c.Minimum); err != nil {
		return c, false, err
	}
	if oldest := record.Earliest(c.Release, record.ReleaseOf(api.Release.BinaryVersion())); !oldest.AtLeast(c.Minimum) {
		return c, false, fmt.Errorf("the minimum compatibility version %s is later than this replica's release %s: "+
			"set %s or lower", c.Minimum, oldest, c.Flag(oldest))
	}
	return c, explicit || !isDefaultMinimum(api.Release), nil
}

// checkFlag reports whether one of component-base's version flags names the component. It fails if the flag has not
// taken effect.
func (o *Options) checkFlag(name, component string, effective record.Release) (set bool, err error) {
	for _, item := range o.flagValues(name) {
		named, text, found := strings.Cut(item, "=")
		if !found {
			named, text = compatibility.DefaultKubeComponent, item
		}
		if strings.TrimSpace(named) != component {
			continue
		}
		if v, err := version.Parse(strings.TrimSpace(text)); err != nil || record.ReleaseOf(v) != effective {
			return false, fmt.Errorf("--%s=%s has no effect: call the component registry's Set before NewFromHistory, "+
				"and pass the Release that is registered for %q", name, item, component)
		}
		set = true
	}
	return set, nil
}

// flagValues returns the items of one of component-base's version flags, which component-base itself keeps private.
// A server may define the flag in another FlagSet than ours, so the command line is the fallback.
func (o *Options) flagValues(name string) []string {
	if o.flags == nil {
		return nil
	}
	if flag := o.flags.Lookup(name); flag != nil {
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			return list.GetSlice()
		}
		return nil
	}
	commandLine := pflag.NewFlagSet("", pflag.ContinueOnError)
	commandLine.ParseErrorsAllowlist.UnknownFlags = true
	commandLine.SetOutput(io.Discard)
	commandLine.SetNormalizeFunc(o.flags.GetNormalizeFunc())
	values := commandLine.StringSlice(name, nil, "")
	_ = commandLine.Parse(os.Args[1:]) // The server has reported any error.
	return *values
}

// isDefaultMinimum reports whether the minimum is one release back, or the floor that is above that.
func isDefaultMinimum(release compatibility.EffectiveVersion) bool {
	minimum := record.ReleaseOf(release.MinCompatibilityVersion())
	previous := record.ReleaseOf(release.EmulationVersion().SubtractMinor(1))
	floor, _, _ := strings.Cut(release.AllowedMinCompatibilityVersionRange(), "..")
	return minimum == previous || (minimum.String() == floor && minimum.AtLeast(previous))
}
