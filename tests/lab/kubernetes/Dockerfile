# The lab's stand-in is Debian 13, with containerd.
FROM docker:26-dind AS node
RUN apt-get update \
 && apt-get install -y --no-install-recommends busybox-static containernetworking-plugins docker-registry mount nftables
ENV PATH=$PATH:/opt/kubernetes/bin

FROM scratch AS pause
COPY --from=node /usr/bin/busybox /sleep
ENTRYPOINT ["/sleep", "infinity"]
