package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func tableRows(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(row string) bool { return !strings.HasPrefix(row, "|") })
}

func TestPublishingSomeRowsKeepsTheOthers(t *testing.T) {
	page := controlplane.ReadFile(t, "docs/performance.md")
	published := withPublished(page, nil)
	const index, headerRows = 3, 2
	changed := published[index]
	changed.ours++
	added := changed
	added.what = "New work"

	newRows := tableRows(table([]line{changed, added}))[headerRows:]
	want := tableRows(publishedResults.FindString(page))
	want = slices.Replace(want, headerRows+index, headerRows+index+1, newRows...)
	got := tableRows(table(withPublished(page, []line{changed, added})))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
