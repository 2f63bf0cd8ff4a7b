//go:build matrix

package negotiation

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// The first slots hold mutating policies. Upstream applies them in random order, so each changes a field of its own.
const policySlots, mutatingSlots = 8, 3

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomPolicy is a policy with one binding for our server's group and one for the oracle's.
type randomPolicy struct {
	name, kind    string
	failurePolicy string
	spec          string // the policy's other fields
	action        string // of a validating binding
	paramRef      string // empty if the policy has no parameter
	// objectLabels and namespaceLabels are what the bindings select.
	objectLabels, namespaceLabels string
	// onlyOther is true if a matchCondition limits the policy to the namespace "other".
	onlyOther bool
}

func randomSelector(random *rand.Rand) string {
	return pick(random, "", "",
		"objectSelector: {matchLabels: {tier: a}},", "namespaceSelector: {matchLabels: {tier: b}},")
}

func newRandomPolicy(random *rand.Rand, slot int, passesUIDs bool) randomPolicy {
	p := randomPolicy{
		name:            fmt.Sprint("policy-", slot),
		kind:            "Validating",
		failurePolicy:   pick(random, "Fail", "Ignore"),
		objectLabels:    pick(random, "", "", "", "tier: a"),
		namespaceLabels: pick(random, "", "", "", "tier: b,"),
		onlyOther:       random.IntN(3) == 0,
	}
	limit := fmt.Sprint(4 + random.IntN(6))
	if random.IntN(2) == 0 {
		limit = "int(params.data.max)"
		p.spec = "paramKind: {apiVersion: v1, kind: ConfigMap},"
		target := pick(random, "name: first", "name: second, namespace: other")
		if slot >= mutatingSlots && random.IntN(3) == 0 {
			target = "selector: {matchLabels: {tier: a}}" + pick(random, "", ", namespace: other")
		}
		p.paramRef = target + ", parameterNotFoundAction: " + pick(random, "Allow", "Allow", "Deny")
	}

	// Only a policy that reads nothing but metadata means the same at every version.
	version := "v1"
	var body string
	switch {
	case slot == 0:
		body = applyConfiguration(fmt.Sprintf(
			"Object{spec: Object.spec{replicas: object.spec.replicas > %[1]s ? %[1]s : object.spec.replicas}}", limit))
	case slot < mutatingSlots:
		version = pick(random, "v1", "*")
		body = pick(random,
			applyConfiguration(fmt.Sprintf(
				"Object{metadata: Object.metadata{annotations: {'%s': string(%s)}}}", p.name, limit)),
			jsonPatch(fmt.Sprintf("{op: 'add', path: '/metadata/annotations/%s', value: string(%s)}", p.name, limit)))
	default:
		p.action = pick(random, "Deny", "Deny", "Warn", "Warn", "Audit")
		body = fmt.Sprintf("validations: [{expression: %q}]", pick(random,
			"object.spec.replicas <= "+limit,
			"oldObject == null || object.spec.replicas - oldObject.spec.replicas < "+limit+" - 2",
			"namespaceObject.metadata.labels.tier == 'a' || object.spec.replicas < "+limit,
			"object.metadata.labels.tier == 'a' || object.metadata.labels.missing == 'an error'",
			"request.userInfo.username == 'alice' || object.spec.replicas < "+limit,
			"'team a' in request.userInfo.groups || object.spec.replicas < "+limit,
			"request.userInfo.?extra[?'example.com/scope'].orValue([]).size() == 2 || object.spec.replicas < "+limit,
			"object.spec.replicas + timestamp('2026-07-01T00:00:00Z').getHours('Europe/Berlin') <= "+limit))
		if random.IntN(3) == 0 {
			body = randomUIDValidation(random, "object.spec.replicas < "+limit, passesUIDs)
		}
	}
	if slot < mutatingSlots {
		p.kind = "Mutating"
	}
	if p.onlyOther {
		body = `matchConditions: [{name: some, expression: "request.namespace == 'other'"}], ` + body
	}
	both := pools.Group + ", " + oracleGroup
	p.spec += fmt.Sprintf(`matchConstraints: {%s excludeResourceRules: [%s],
		resourceRules: [{apiGroups: [%s], apiVersions: [%q], resources: [workerpools], operations: [%s]}]}, %s`,
		randomSelector(random), markerRule, pick(random, both, both, `"*"`, `"*"`, "apps"), version,
		pick(random, "CREATE", "UPDATE", "CREATE, UPDATE", "CREATE, UPDATE"), body)
	return p
}

// randomUIDValidation returns the fields of a policy that names the user's UID. Unless the host passes UIDs, no user's
// result depends on it.
func randomUIDValidation(random *rand.Rand, withinLimit string, passesUIDs bool) string {
	expression := pick(random,
		withinLimit+" || (has(request.userInfo.uid) && request.userInfo.uid == 'nobody')",
		"variables.user.?uid.orValue('') == 'nobody' || "+withinLimit,
		withinLimit+" && (has(object.metadata.labels.tier) || request.userInfo.uid != 'bob-1')",
		withinLimit+" && object.metadata.?ownerReferences.orValue([]).all(o, o.uid != variables.user.username)")
	if passesUIDs && random.IntN(2) == 0 {
		expression = "request.userInfo.?uid.orValue('') != 'bob-1' || " + withinLimit
	}
	return fmt.Sprintf("variables: [{name: user, expression: request.userInfo}], validations: [{expression: %q}]",
		expression)
}

// largePolicy takes each of the ConfigMaps that behavior.FillConfigMaps creates as a parameter.
func largePolicy(slot int) randomPolicy {
	return randomPolicy{
		name:          fmt.Sprint("policy-", slot),
		kind:          "Validating",
		failurePolicy: "Ignore",
		action:        "Warn",
		paramRef:      "namespace: kube-public, selector: {matchLabels: {size: large}}, parameterNotFoundAction: Allow",
		spec: `paramKind: {apiVersion: v1, kind: ConfigMap}, matchConstraints: {
			resourceRules: [{apiGroups: ["*"], apiVersions: [v1], resources: [workerpools], operations: ["*"]}]},
			validations: [{expression: "params.metadata.name != 'large-9'"}]`,
	}
}

func jsonPatch(operation string) string {
	const format = `reinvocationPolicy: Never,
    mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch%s]"}}]`
	return fmt.Sprintf(format, operation)
}

func admissionManifest(minor, kind, suffix, name, spec string) string {
	version := behavior.Serves(minor).Validating
	if kind == "Mutating" {
		version = behavior.Serves(minor).Mutating
	}
	const format = "---\n{apiVersion: admissionregistration.k8s.io/%s, kind: %sAdmissionPolicy%s, " +
		"metadata: {name: %s}, spec: {%s}}\n"
	return strings.ReplaceAll(fmt.Sprintf(format, version, kind, suffix, name, spec), "\t", " ")
}

// manifests returns the policy and its bindings. If our server cannot read parameters, the oracle's binding is changed
// to do what ours then must: nothing if it cannot deny or its failures are ignored, and otherwise fail
// unless a matchCondition excludes the write.
func (p randomPolicy) manifests(minor string, unreadable bool) string {
	all := admissionManifest(minor, p.kind, "", p.name, "failurePolicy: "+p.failurePolicy+", "+p.spec)
	for _, group := range []string{pools.Group, oracleGroup} {
		name, paramRef, namespaceLabels := p.name+"."+group, p.paramRef, p.namespaceLabels
		if unreadable && group == oracleGroup && paramRef != "" {
			paramRef = "name: missing, parameterNotFoundAction: Deny"
			if p.onlyOther {
				namespaceLabels += "kubernetes.io/metadata.name: other"
			}
			if p.failurePolicy == "Ignore" || p.kind == "Validating" && p.action != "Deny" {
				group = "nothing.example.com"
			}
		}
		spec := fmt.Sprintf(`policyName: %s, matchResources: {
			objectSelector: {matchLabels: {%s}}, namespaceSelector: {matchLabels: {%s}},
			resourceRules: [{apiGroups: [%s], apiVersions: ["*"], resources: [workerpools],
			operations: [CREATE, UPDATE]}]}`,
			p.name, p.objectLabels, namespaceLabels, group)
		if paramRef != "" {
			spec += ", paramRef: {" + paramRef + "}"
		}
		if p.action != "" {
			spec += ", validationActions: [" + p.action + "]"
		}
		all += admissionManifest(minor, p.kind, "Binding", name, spec)
	}
	return all
}

const markerRule = `{apiGroups: ["*"], apiVersions: ["*"], resources: [workerpools], resourceNames: [marker],
    operations: [CREATE]}`

// markerPolicies warn about and mutate the object named "marker" with the number of the round.
func markerPolicies(minor string, round int) string {
	match := "matchConstraints: {resourceRules: [" + markerRule + "]}, "
	warn := fmt.Sprintf(`validations: [{expression: "false", message: round-%d.}]`, round)
	mutate := jsonPatch(fmt.Sprintf("{op: 'add', path: '/metadata/annotations/marker', value: 'round-%d'}", round))
	return admissionManifest(minor, "Validating", "", "marker", match+warn) +
		admissionManifest(minor, "Validating", "Binding", "marker", "policyName: marker, validationActions: [Warn]") +
		admissionManifest(minor, "Mutating", "", "marker", match+mutate) +
		admissionManifest(minor, "Mutating", "Binding", "marker", "policyName: marker")
}
