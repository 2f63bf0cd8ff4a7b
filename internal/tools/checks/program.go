package checks

import (
	"regexp"
	"slices"
	"strings"
)

// A Program is what is known of a server's binary. A server exits at a flag that it lacks, and at a feature gate that
// is unknown or locked, so a fix must not name one. The zero value knows nothing, and its fixes say so.
type Program struct {
	// Help is the output of --help.
	Help string
}

// takes reports whether the help lists a flag such as --a=b. For --feature-gates, it must list the gate too, which it
// does only while the gate can be changed.
func (p Program) takes(flag string) bool {
	name, value, _ := strings.Cut(flag, "=")
	listed := regexp.MustCompile(`(?m)^\s*(-\w, )?-?` + regexp.QuoteMeta(name[1:]) + `(\s|=|$)`).MatchString(p.Help)
	if name != "--feature-gates" {
		return listed
	}
	gate, _, _ := strings.Cut(value, "=")
	return listed && regexp.MustCompile(`\b`+gate+`=true\|false`).MatchString(p.Help)
}

// inCode gives, for each flag that a fix may name, the change to the source that has its effect.
var inCode = map[string]string{
	"--enable-priority-and-fairness": "set Features.EnablePriorityAndFairness to false in its RecommendedOptions",
	"--feature-gates":                "turn off the feature gate APIPriorityAndFairness in its code",
	"--disable-admission-plugins":    "add VALUE to Admission.DisablePlugins in its RecommendedOptions",
}

// startWith begins a sentence that tells how to get the effect of the flags.
func (p Program) startWith(flags []string) string {
	if p.Help == "" {
		return "If its --help lists these flags (it exits at one that it lacks), start the server with " +
			strings.Join(flags, " ")
	}
	var steps []string
	taken := slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return !p.takes(flag) })
	if len(taken) > 0 {
		steps = append(steps, "start the server with "+strings.Join(taken, " "))
	}
	for _, flag := range slices.DeleteFunc(slices.Clone(flags), p.takes) {
		name, value, _ := strings.Cut(flag, "=")
		steps = append(steps, strings.Replace(inCode[name], "VALUE", value, 1)+" (the server has no flag for that)")
	}
	text := strings.Join(steps, " and ")
	return strings.ToUpper(text[:1]) + text[1:]
}

// watchListFix adds the stopgaps that still exist to WatchListFix. Both are locked from Kubernetes 1.38.
func (p Program) watchListFix() string {
	const flag = "--feature-gates=WatchList=false"
	switch {
	case p.Help == "":
		return WatchListFix + " Until then, " + flag + " has that effect, but only if the server's --help lists that " +
			"gate. Otherwise the server exits, as it does on k8s.io/apiserver v0.38 and later."
	case p.takes(flag):
		return WatchListFix + " Until then, start the server with " + flag + ", which k8s.io/apiserver v0.38 removes."
	}
	return WatchListFix
}
