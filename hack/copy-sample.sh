#!/usr/bin/env bash
# Copies the sample server into a new Go module, under another API group.
#
#   hack/copy-sample.sh ../widgets example.com/widgets widgets.example.com
#
# The group's first label replaces "skewsafe" in the names of packages, the binary, the namespace and the component.
# The copy imports pkg/negotiate, pkg/storageversion and pkg/clientcompat from this checkout, through a replace
# directive.
caller=$PWD
source "$(dirname "$0")/lib.sh"

[[ $# == 3 ]] || fail "Usage: hack/copy-sample.sh NEW-DIRECTORY MODULE-PATH API-GROUP"
target=$1
export MODULE=$2 GROUP=$3 NAME=${3%%.*}
[[ $target == /* ]] || target=$caller/$target
[[ ! -e $target ]] || fail "$target exists: name a new directory."
[[ $MODULE =~ ^[a-zA-Z0-9][a-zA-Z0-9._~/-]*$ ]] || fail "$MODULE is not a module path such as example.com/widgets."
[[ $GROUP =~ ^[a-z][a-z0-9]*(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)+$ ]] ||
  fail "$GROUP is not a group such as widgets.example.com. Its first label becomes a Go package name, so it takes no dash."

# The copy is moved into place only once it is complete.
copy=$scratch/copy
mkdir "$copy"
files go.mod go.sum LICENSE cmd/skewsafe-apiserver \
  pkg/{admission,apis,apiserver,registry} internal/{api,server,version} \
  artifacts/{base,components,examples,overlays,Dockerfile} hack/{etcd.sh,etcd-certs.sh,update-codegen.sh,update-schema-history.sh,tools} |
  tar -cf - -T - | tar -xf - -C "$copy"
cd "$copy"

# StorageRecord and ServerReplica stay behind: "kubectl skewsafe status" shows the same for any server.
rm -r pkg/apis/skewsafe/{.,v1,v1beta1}/types_{storagerecord,serverreplica}.go pkg/apiserver/status_resources.go \
  pkg/registry/{storagerecord,serverreplica,internal/readonly,internal/table/lists.go}
perl -ni -e 'print unless /StorageRecord|ServerReplica/' pkg/apis/skewsafe/{.,v1,v1beta1}/register.go \
  pkg/apiserver/releases_test.go
perl -0pi -e 's/\tif err := addStatusResources.*?}\n//s' pkg/apiserver/server.go
perl -pi -e 's/, storagerecords, serverreplicas//' artifacts/base/user-roles.yaml

# One pass, so that no replacement is itself replaced. The libraries' import paths and metrics, and links to the
# manual, stay as they are.
find . -type f -exec perl -pi -e '
  s{(github\.com/skewsafe/skewsafe/(?:pkg/negotiate|pkg/storageversion|pkg/clientcompat|blob/\S+)|skewsafe_(?:host_api|storage)_)
    |(github\.com/skewsafe/skewsafe)
    |(skewsafe\.example\.com)|(com\.example\.skewsafe)|(Skewsafe)|skewsafe}{
    $1 ? $1 : $2 ? $ENV{MODULE} : $3 ? $ENV{GROUP} : $4 ? join(".", reverse split /\./, $ENV{GROUP}) :
    $5 ? ucfirst $ENV{NAME} : $ENV{NAME}
  }gex' {} +
if [[ $NAME != skewsafe ]]; then
  find . -depth -name '*skewsafe*' | while read -r path; do
    base=$(basename "$path")
    mv "$path" "$(dirname "$path")/${base//skewsafe/$NAME}"
  done
fi

go mod edit -require=github.com/skewsafe/skewsafe@v0.0.0 -replace="github.com/skewsafe/skewsafe=$root"
echo "Generating code. The first time takes a few minutes."
hack/update-codegen.sh
gofmt -w .
go mod tidy
mkdir -p "$(dirname "$target")"
mv "$copy" "$target"
echo "Copied to $target. Test it there with: go test ./..."
