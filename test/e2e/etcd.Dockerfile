# A stand-in for etcd's own image, so that the tests pull nothing. Like that image it has no ENTRYPOINT and no shell.
FROM scratch
COPY etcd etcdctl etcdutl /usr/local/bin/
ENV PATH=/usr/local/bin
