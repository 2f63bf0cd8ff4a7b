package coordinator

import (
	"net/url"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The directories under each group's root in etcd.
const (
	stateDir     = "state"
	adoptionDir  = "adoption"
	scansDir     = "scans"
	droppedDir   = "dropped"
	reencryptDir = "reencrypt"
	RecordsDir   = "records"
	MembersDir   = "members"
)

// Keys names the library's keys under one etcd prefix.
type Keys struct{ root string }

// newKeys returns the keys for --etcd-prefix. They cannot collide with objects, because no resource name starts with an
// underscore.
func newKeys(etcdPrefix string) Keys {
	return Keys{root: path.Join("/", etcdPrefix, "_storageversion") + "/"}
}

// Group returns the prefix of a group's keys.
func (k Keys) Group(group string) string { return k.root + group + "/" }

// releases is outside every group, and too short for split.
func (k Keys) releases(component string) string {
	return k.root + "_releases/" + url.PathEscape(component)
}

func (k Keys) dir(group, dir string) string { return k.Group(group) + dir + "/" }

func (k Keys) member(group, replica string) string { return k.dir(group, MembersDir) + replica }

func (k Keys) of(resource schema.GroupResource, dir string) string {
	return k.dir(resource.Group, dir) + resource.Resource
}

// split returns the parts of a key in one of a group's directories. They are empty for any other key.
func (k Keys) split(key []byte) (group, dir, name string) {
	parts := strings.SplitN(strings.TrimPrefix(string(key), k.root), "/", 3)
	if len(parts) < 3 {
		return "", "", ""
	}
	return parts[0], parts[1], parts[2]
}
