package shape

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// Digests returns a digest of each kind as release stores it. Later releases do not change the result.
func (h History) Digests(release record.Release) record.Digests {
	upTo := slices.DeleteFunc(slices.Clone(h), func(c Change) bool { return !release.AtLeast(c.Release) })
	current := upTo.Current()
	kinds := map[string]History{}
	for _, c := range upTo {
		if _, live := current[Item{Kind: c.Kind, Path: structField(c.Path)}]; live {
			kind := c.Kind.GroupKind().String()
			kinds[kind] = append(kinds[kind], c)
		}
	}
	digests := record.Digests{}
	for kind, lines := range kinds {
		digests[kind] = lines.digest()
	}
	return digests
}

// digest is stored in etcd, so what it hashes must never change.
func (h History) digest() record.Digest {
	var paths, types, numbers strings.Builder
	typed, numbered := true, true
	for _, c := range h {
		fmt.Fprintln(&types, c.Release, c.Kind.Version, c.Path, c.Type.JSON)
		if !IsValue(c.Path) {
			fmt.Fprintln(&paths, c.Release, c.Kind.Version, c.Path)
		}
		if c.isField() {
			fmt.Fprintln(&numbers, c.Type.Number)
			typed = typed && c.Type.Known()
			numbered = numbered && c.Type.Number != ""
		}
	}
	hash := func(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }
	digest := record.Digest{Paths: hash(paths.String())}
	if typed {
		digest.Types = hash(types.String())
	}
	if numbered {
		digest.Numbers = hash(numbers.String())
	}
	return digest
}
