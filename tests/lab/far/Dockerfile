# Another machine, for the tests: an engine of its own behind an SSH server.
FROM docker:26-dind
# The official image is Alpine, and the lab's stand-in is Debian.
RUN if command -v apk; then apk add --no-cache openssh-server; \
    else apt-get update && apt-get install -y --no-install-recommends docker-cli openssh-server; fi \
 && echo 'root:*' | chpasswd -e
COPY start /start
ENTRYPOINT ["sh", "/start"]
