package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

var widgets = schema.GroupVersionResource{Group: "memory.example.com", Version: "v1", Resource: "widgets"}

func (d *tour) ownStorageStallsInformer() {
	heading("5. A server with its own storage, and the cluster's clients")
	explain("memory-apiserver has its own Watch, which knows nothing of streaming lists. One copy is stock, and one\n" +
		"# makes the two calls of pkg/clientcompat. Each gets a Widget, and an informer of client-go.")
	options := controlplane.ServerOptions{Program: controlplane.MemoryAPIServer, NoEtcd: true, NoWait: true}
	stock := d.host.StartServer(d.t, options)
	defer stock.Kill()
	options.Flags = []string{"--clientcompat"}
	fixed := d.host.StartServer(d.t, options)
	defer fixed.Kill()

	ctx, cancel := context.WithCancel(klog.NewContext(d.t.Context(), klog.Logger{})) // The informers log nothing.
	defer cancel()
	stockInformer, fixedInformer := d.startInformer(ctx, stock), d.startInformer(ctx, fixed)
	controlplane.Eventually(d.t, "the informer of the server with pkg/clientcompat", func() error {
		if !fixedInformer.HasSynced() {
			return errors.New("it has not synced")
		}
		return nil
	})
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	row := func(server string, informer cache.SharedInformer) {
		_, _ = fmt.Fprintf(table, "%s\t%v\t%d\n", server, informer.HasSynced(), len(informer.GetStore().List()))
	}
	_, _ = fmt.Fprintln(table, "SERVER\tINFORMER SYNCED\tWIDGETS SEEN")
	row("stock", stockInformer)
	row("with pkg/clientcompat", fixedInformer)
	_ = table.Flush()
	explain("The first informer waits for a bookmark that never comes, as the garbage collector's and the quota\n" +
		"# controller's do from Kubernetes 1.35. The second was told to list instead. That server's log says:")
	fmt.Println(lineWith(fixed.Logs(), "Refusing streaming lists"))
}

// startInformer creates a Widget, and runs an informer on Widgets until ctx ends.
func (d *tour) startInformer(ctx context.Context, server *controlplane.Server) cache.SharedInformer {
	server.WaitReady(d.t)
	client, err := dynamic.NewForConfig(server.Config())
	controlplane.Must(d.t, err)
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(widgets.GroupVersion().WithKind("Widget"))
	widget.SetName("first")
	_, err = client.Resource(widgets).Namespace("default").Create(ctx, widget, metav1.CreateOptions{})
	controlplane.Must(d.t, err)
	informer := dynamicinformer.NewFilteredDynamicInformer(client, widgets, metav1.NamespaceAll, 0, nil, nil).Informer()
	go informer.RunWithContext(ctx)
	return informer
}
