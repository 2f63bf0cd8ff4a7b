package table

import (
	"cmp"
	"path"
	"strings"
)

// List returns a cell with several values.
func List(values []string) string {
	return cmp.Or(strings.Join(values, ","), "<none>")
}

// Versions returns a cell with apiVersions, without their group.
func Versions(apiVersions ...string) string {
	var versions []string
	for _, apiVersion := range apiVersions {
		versions = append(versions, path.Base(apiVersion))
	}
	return List(versions)
}
