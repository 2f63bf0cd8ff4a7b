package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/fence"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// plan is what a pass does with one object.
type plan struct {
	// apiVersion is empty if the object cannot be decoded.
	apiVersion string
	// value replaces the object. It is nil if the object stays as it is.
	value []byte
	// fields are those that are not allowed, and that the object holds afterwards.
	fields []string
	// problem tells why the object cannot be decoded or rewritten.
	problem       string
	undecryptable bool
	// drops is the latest release whose removals value applies.
	drops record.Release
}

func (p *plan) block(problem string) {
	p.value = nil
	p.problem = problem
}

// planner decides what to do with each object, under one state.
type planner struct {
	gate        *fence.Gate
	transformer value.Transformer
	entry       record.Entry
}

// plan decides what to do with one object. It returns an error only for a failure that the object did not cause, such
// as a KMS outage. That failure is retried, and no object is reported as a blocker.
func (p planner) plan(ctx context.Context, kv *mvccpb.KeyValue) (result plan, err error) {
	// A conversion that panics on one object fails only its request in a stock server. Here it would end the process.
	defer func() {
		if cause := recover(); cause != nil {
			result = plan{problem: fmt.Sprintf("its conversion panics: %v", cause)}
		}
	}()
	key := value.DefaultContext(kv.Key)
	data, stale, err := p.transformer.TransformFromStorage(ctx, kv.Value, key)
	if err != nil && p.transformerIsDown(ctx, key, err) {
		return plan{}, fmt.Errorf("decrypting objects: %w", err)
	}
	if err != nil {
		return plan{problem: "it cannot be decrypted: " + err.Error(), undecryptable: true}, nil
	}
	stored, err := p.gate.Codec.Decode(data, nil)
	if err != nil {
		return plan{problem: err.Error()}, nil
	}
	result = p.planDecoded(stored)
	// An object in another version is left to the rewrite that converts it, so that every write has the storage version.
	if result.value == nil && stale && p.entry.ReencryptRevision != 0 && stored.APIVersion == p.entry.EncodingVersion {
		result.value = data
	}
	if result.value == nil {
		return result, ctx.Err()
	}
	if result.value, err = p.transformer.TransformToStorage(ctx, result.value, key); err != nil {
		return plan{}, fmt.Errorf("encrypting objects: %w", err)
	}
	return result, nil
}

// transformerIsDown distinguishes a KMS outage from a value that is damaged or whose encryption key is missing.
func (p planner) transformerIsDown(ctx context.Context, key value.Context, err error) bool {
	code := status.Code(err)
	timedOut := errors.Is(err, context.DeadlineExceeded) || code == codes.DeadlineExceeded
	if ctx.Err() != nil || timedOut || code == codes.Unavailable {
		return true
	}
	probe, err := p.transformer.TransformToStorage(ctx, []byte("{}"), key)
	if err == nil {
		_, _, err = p.transformer.TransformFromStorage(ctx, probe, key)
	}
	return err != nil
}

func (p planner) planDecoded(stored fence.Stored) plan {
	e := p.entry
	codec := p.gate.Codec
	gated := p.gate.Gated(e.WriteRules)
	result := plan{apiVersion: stored.APIVersion}
	if marker := record.Marker(p.gate.Resource); !slices.Contains(e.AllowedFields, marker) {
		if _, isGated := e.GatedSince(); isGated {
			result.fields = []string{marker}
		}
	}
	if stored.APIVersion == e.EncodingVersion && len(gated) == 0 {
		return result
	}

	encoded, err := codec.Encode(stored.Object, e.EncodingVersion, gated)
	if err != nil {
		result.block(fmt.Sprintf("it cannot be converted to %s: %v", e.EncodingVersion, err))
		return result
	}
	removable := codec.Removable(stored, encoded, gated)
	if stored.APIVersion == e.EncodingVersion && len(removable) == 0 {
		result.fields = append(result.fields, encoded.Used...)
		return result
	}

	kept := p.gate.Kept(e.WriteRules, stored.Unknown)
	data, problem := p.rewrite(stored, encoded, kept)
	if problem != "" {
		// The object is not rewritten, so the record must list the fields of its stored form, not of the new one.
		held, _ := codec.Encode(stored.Object, stored.APIVersion, gated)
		result.fields = slices.Concat(result.fields, held.Used, removable)
		result.block(problem)
		return result
	}
	result.fields = append(result.fields, encoded.Used...)
	result.value = data
	result.drops = p.gate.RemovedBy(stored.APIVersion, record.Without(stored.Paths, kept)...)
	return result
}

// rewrite returns the bytes that replace stored, with the values of the kept paths, or else the problem.
func (p planner) rewrite(stored fence.Stored, encoded fence.Encoded, kept []string) (data []byte, problem string) {
	if problem := p.checkLossless(stored, encoded); problem != "" {
		return nil, problem
	}
	original, err := p.gate.OriginalOf(p.entry.WriteRules, stored)
	if err != nil {
		return nil, err.Error()
	}
	carried, lost := p.gate.Carry(p.entry.WriteRules, kept, original, encoded.Data)
	// The pass is there to remove the fields that are not allowed, so it cannot keep one of them.
	for _, f := range p.gate.Gated(p.entry.WriteRules) {
		if path := f.Paths[stored.APIVersion]; slices.Contains(kept, path) {
			lost = append(lost, path)
		}
	}
	if len(lost) > 0 {
		return nil, fmt.Sprintf("a rewrite would drop %s, which is kept for a rollback until every replica runs with %s",
			lost[0], p.gate.Compatibility.Flag(p.gate.RemovedBy(stored.APIVersion, lost...)))
	}
	return carried, ""
}

// checkLossless returns a problem if a rewrite would lose data, or would store a field that the record does not list.
func (p planner) checkLossless(stored fence.Stored, encoded fence.Encoded) string {
	e := p.entry
	if unknown := p.gate.Unexplained(e.WriteRules, stored.Unknown); len(unknown) > 0 {
		return fmt.Sprintf("a rewrite would drop %s, which this release does not know", strings.Join(unknown, " and "))
	}
	if unlisted := record.Without(encoded.Used, e.PersistedFields); len(unlisted) > 0 {
		return fmt.Sprintf("it uses %s, which the record does not list", strings.Join(unlisted, " and "))
	}
	if !p.gate.Codec.Preserves(encoded, stored.Object) {
		return fmt.Sprintf("converting it from %s to %s would change it", stored.APIVersion, e.EncodingVersion)
	}
	return ""
}
