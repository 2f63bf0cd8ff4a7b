// Package apiserver assembles the sample server, in the same four steps as kube-apiserver and k8s.io/sample-apiserver:
//
//	options := apiserver.NewOptions()      // what an operator can set
//	config, err := options.Config(ctx)     // clients, certificates, storage and admission, ready to use
//	server, err := config.Complete().New() // the handlers of every resource
//	err = server.Run(ctx)
//
// Each step returns a value that you can change before the next: add an admission plugin to the Options, a handler
// filter to the Config, or another API group to the Server. [NewCommand] runs all four. server_test.go shows how to
// test the result in process, with no cluster.
package apiserver
