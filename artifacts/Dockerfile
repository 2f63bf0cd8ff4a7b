# The image is one static binary, with time zones and CA certificates built in. hack/images.sh compiles it, and passes
# its directory as the context.
FROM scratch AS apiserver
COPY skewsafe-apiserver /
USER 65532:65532
ENTRYPOINT ["/skewsafe-apiserver"]
