# CONTRIBUTING.md says how to release, and how to try this without publishing.
version: 2
project_name: skewsafe
dist: _output/dist

env:
- CGO_ENABLED=0
- IMAGE={{ envOrDefault "IMAGE_REPOSITORY" "skewsafe-apiserver" }}

builds:
- &build
  id: skewsafe-apiserver
  binary: skewsafe-apiserver
  main: ./cmd/skewsafe-apiserver
  # "make release-snapshot" replaces this line.
  targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64]
  # As in hack/images.sh, so that the two share a build cache.
  gcflags: [all=-dwarf=false]
  ldflags: ["-s -w -X github.com/skewsafe/skewsafe/internal/version.release=v{{ .Version }}"]
  mod_timestamp: "{{ .CommitTimestamp }}"
- <<: *build
  id: kubectl-skewsafe
  binary: kubectl-skewsafe
  main: ./cmd/kubectl-skewsafe
- <<: *build
  id: skewcheck
  binary: skewcheck
  main: ./cmd/skewcheck

# One archive for each command: they have different users, and krew needs the plugin alone.
archives:
- &archive
  id: skewsafe-apiserver
  ids: [skewsafe-apiserver]
  name_template: "{{ .Binary }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
  files: [LICENSE]
- <<: *archive
  id: kubectl-skewsafe
  ids: [kubectl-skewsafe]
- <<: *archive
  id: skewcheck
  ids: [skewcheck]

checksum:
  name_template: checksums.txt

dockers:
- &image
  ids: [skewsafe-apiserver]
  goarch: amd64
  image_templates: ["{{ .Env.IMAGE }}:{{ .Version }}-amd64"]
  dockerfile: artifacts/Dockerfile
  use: buildx
  build_flag_templates:
  - --platform=linux/amd64
  - --target=apiserver
  - --provenance=false # With provenance the image is an index, which "docker manifest" cannot combine.
  - --label=org.opencontainers.image.version={{ .Version }}
  - --label=org.opencontainers.image.revision={{ .FullCommit }}
- <<: *image
  goarch: arm64
  image_templates: ["{{ .Env.IMAGE }}:{{ .Version }}-arm64"]
  build_flag_templates:
  - --platform=linux/arm64
  - --target=apiserver
  - --provenance=false
  - --label=org.opencontainers.image.version={{ .Version }}
  - --label=org.opencontainers.image.revision={{ .FullCommit }}

# There is no "latest" tag, because each upgrade has steps to follow.
docker_manifests:
- name_template: "{{ .Env.IMAGE }}:{{ .Version }}"
  image_templates:
  - "{{ .Env.IMAGE }}:{{ .Version }}-amd64"
  - "{{ .Env.IMAGE }}:{{ .Version }}-arm64"

# The manifest is attached to the release, and is not pushed to an index.
krews:
- name: skewsafe
  ids: [kubectl-skewsafe]
  skip_upload: true
  url_template: https://github.com/skewsafe/skewsafe/releases/download/{{ .Tag }}/{{ .ArtifactName }}
  homepage: https://github.com/skewsafe/skewsafe
  short_description: Diagnose aggregated API servers
  description: |-
    "kubectl skewsafe doctor" checks every aggregated API server in a cluster,
    and reports the cause and the fix of each problem. It changes nothing.
    "kubectl skewsafe status" shows the replicas and storage versions of a
    skewsafe server.

release:
  github: {owner: skewsafe, name: skewsafe}
  draft: true
  prerelease: auto
  extra_files:
  - glob: _output/dist/krew/skewsafe.yaml
