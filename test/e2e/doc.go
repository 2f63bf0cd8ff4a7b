// Package e2e installs, exercises and uninstalls both overlays and the chart on the cluster that KUBECONFIG names.
//
//	go test -tags=e2e -count=1 -timeout=1h -v ./e2e
//
// It needs kubectl, helm, bash and openssl on PATH, a cluster administrator and a default StorageClass. SERVER_IMAGE
// and ETCD_IMAGE name images that the cluster can get, and RELEASED_IMAGE the server's image of the last release,
// each with a tag. That release's chart and overlays come from git history.
//
// It refuses a cluster where the server is installed, since it deletes each installation with its data.
package e2e
