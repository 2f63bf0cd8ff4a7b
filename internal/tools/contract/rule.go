package contract

import "slices"

// A rule is one thing that clients rely on.
type rule struct {
	// name is the reason of a finding, and can be waived.
	name string
	// verbs must all be advertised, or the rule does not apply.
	verbs []string
	// needs names earlier rules on which this one builds. It applies only if they do, and is checked only if they
	// hold, so that one fault gives one finding.
	needs []string
	// only, if set, limits the rule to some resources.
	only func(*subject) bool
	// minor makes a difference a warning, because no client loses data, acts on stale data or hangs.
	minor bool
	// refusable makes it a warning if the server refuses the request outright, because the client then knows.
	refusable bool

	// reference completes the sentence "A custom resource ...".
	reference string
	// breaks says which clients suffer, and how.
	breaks string
	fix    string
	run    func(*ruleRun)
}

// allRules returns the rules in the order in which they run.
func allRules() []rule {
	return slices.Concat(createRules, updateRules, deleteRules, identityRules, patchRules, applyRules, finalizerRules,
		listRules, watchRules, watchSelectorRules, collectionRules, admissionRules, []rule{freshGet, watchAfterRestart})
}

// Texts that several rules share.
const (
	dryRunClients  = "kubectl diff and --dry-run=server, Helm and Argo CD change the cluster when asked to preview."
	dryRunFix      = "If dryrun.IsDryRun(options.DryRun), validate and return the result, but store nothing."
	conflictClient = "A controller that acts on an old copy silently undoes other clients' changes."
)
