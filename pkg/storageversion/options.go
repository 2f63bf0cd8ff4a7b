package storageversion

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// Publishing says how the record is mirrored to the kube-apiserver's StorageVersion API.
type Publishing string

const (
	// PublishAuto publishes where the kube-apiserver serves and permits it, and never delays a write.
	PublishAuto Publishing = "auto"
	// PublishRequired blocks this replica's writes until the StorageVersion API shows the current storage version.
	PublishRequired Publishing = record.PublishRequired
	// PublishOff disables publishing.
	PublishOff Publishing = record.PublishOff
)

// Options are the operator's settings. Start from NewOptions.
type Options struct {
	// Publishing defaults to PublishAuto.
	Publishing Publishing
	// Lease maintains a Lease in kube-system for each replica. Without one, kube-controller-manager deletes the
	// published entries. It is off by default, because it needs a broad permission and some tools count each such Lease
	// as a kube-apiserver.
	Lease bool
	// MigrationQPS is how many objects of a resource a migration rewrites per second. It defaults to 200, and zero
	// means no limit. If the resource has a watch cache, the bytes rewritten per second are also limited, to
	// MigrationQPS times 5 KiB or to 1 MiB, whichever is more.
	MigrationQPS int
	// EtcdQuotaBytes is etcd's --quota-backend-bytes, near which a migration pauses. Zero means the quota that etcd
	// reports, as it does from 3.6, and otherwise etcd's default of 2 GiB.
	EtcdQuotaBytes int64
	// MinCompatibilityVersion, such as "1.2", takes the place of the minimum compatibility version of API.Release.
	// If neither is set explicitly, the minimum comes from etcd.
	MinCompatibilityVersion string
	// AcceptChangedTypes lets the server start although etcd was used by a build of the same release with other types.
	// Nothing gates the difference, so it is only for development clusters.
	AcceptChangedTypes bool

	flags *pflag.FlagSet
	gates *Gates
}

// NewOptions returns the defaults.
func NewOptions() *Options {
	return &Options{Publishing: PublishAuto, MigrationQPS: 200}
}

// AddFlags adds --storage-version-publishing, --storage-version-lease, --storage-migration-qps,
// --storage-migration-etcd-quota and --storage-accept-changed-types.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	o.flags = fs
	fs.StringVar((*string)(&o.Publishing), "storage-version-publishing", string(o.Publishing),
		"Whether to publish storage versions to kube-apiserver's StorageVersion API: auto (if it is served and "+
			"permitted), required (block writes until it shows the current storage version) or off.")
	fs.BoolVar(&o.Lease, "storage-version-lease", o.Lease,
		"Maintain a Lease in kube-system for each replica, so that kube-controller-manager does not delete the "+
			"published storage versions.")
	fs.IntVar(&o.MigrationQPS, "storage-migration-qps", o.MigrationQPS,
		"How many objects of a resource a storage migration rewrites per second. 0 means no limit.")
	fs.Int64Var(&o.EtcdQuotaBytes, "storage-migration-etcd-quota", o.EtcdQuotaBytes,
		"The value of etcd's --quota-backend-bytes. A storage migration pauses when etcd is nearly this full. "+
			"0 means the quota that etcd reports (3.6 and later), or else 2 GiB.")
	fs.BoolVar(&o.AcceptChangedTypes, "storage-accept-changed-types", o.AcceptChangedTypes,
		"Start although etcd was used by a build of the same release with other types. The difference is not gated, "+
			"so use it only in a development cluster.")
}

// AddMinCompatibilityFlag adds --min-compatibility-version, for a server that does not get that flag from
// ServerRunOptions or component-base's registry. The registry's AddFlags panics if the server has --feature-gates.
func (o *Options) AddMinCompatibilityFlag(fs *pflag.FlagSet) {
	fs.StringVar(&o.MinCompatibilityVersion, minimumFlag, o.MinCompatibilityVersion,
		"The oldest release that must be able to read what this replica stores, as COMPONENT=MAJOR.MINOR. "+
			"It defaults to the release that the last rollout replaced.")
}

// Validate reports the settings that are invalid. NewFromHistory calls it too.
func (o *Options) Validate() []error {
	var errs []error
	if o.Publishing != PublishAuto && o.Publishing != PublishRequired && o.Publishing != PublishOff {
		errs = append(errs,
			fmt.Errorf("--storage-version-publishing is %q: use auto, required or off", o.Publishing))
	}
	if o.Lease && o.Publishing == PublishOff {
		errs = append(errs,
			errors.New("--storage-version-lease does nothing with --storage-version-publishing=off: remove one of them"))
	}
	if o.MigrationQPS < 0 {
		errs = append(errs,
			fmt.Errorf("--storage-migration-qps is %d: use a positive rate, or 0 for no limit", o.MigrationQPS))
	}
	if o.EtcdQuotaBytes < 0 {
		errs = append(errs,
			fmt.Errorf("--storage-migration-etcd-quota is %d: use a number of bytes, or 0 to ask etcd", o.EtcdQuotaBytes))
	}
	return errs
}
