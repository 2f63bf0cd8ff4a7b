// Command skewcheck runs any aggregated apiserver behind real kube-apiservers of several versions, and reports what
// fails on each. It needs no container and no cluster.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/internal/tools/skewcheck"
)

func main() {
	klog.SetLogger(klog.Logger{}) // client-go would log errors that the report explains
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	code := skewcheck.Run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}
