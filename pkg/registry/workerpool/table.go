package workerpool

import (
	"cmp"

	"k8s.io/utils/ptr"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/registry/internal/table"
)

var columns = table.Columns[*skewsafe.WorkerPool]{
	{Name: "Desired", Type: "integer", Description: "The number of workers asked for.",
		Cell: func(p *skewsafe.WorkerPool) any { return int64(ptr.Deref(p.Spec.Replicas, 0)) }},
	{Name: "Current", Type: "integer", Description: "The number of workers that exist.",
		Cell: func(p *skewsafe.WorkerPool) any { return int64(p.Status.Replicas) }},
	{Name: "Image", Type: "string", Description: "The container image that each worker runs.",
		Cell: func(p *skewsafe.WorkerPool) any { return p.Spec.Template.Image }},
	{Name: "Ready", Type: "string", Description: "The status of the Ready condition.", Wide: true,
		Cell: func(p *skewsafe.WorkerPool) any { return table.Condition(p.Status.Conditions, "Ready") }},
	{Name: "Class", Type: "string", Description: "The WorkerClass whose limits apply.", Wide: true,
		Cell: func(p *skewsafe.WorkerPool) any { return cmp.Or(p.Spec.ClassName, "<none>") }},
}
