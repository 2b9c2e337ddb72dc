# The base of every sandbox and helper. The user's packages and Dockerfile.extra go in a second image.
ARG NODE_VERSION=24
FROM node:${NODE_VERSION}-bookworm

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      build-essential ca-certificates curl fd-find file fzf git iproute2 jq kitty-terminfo less \
      libnss-wrapper locales-all nano ncurses-term openssh-client openssh-server procps python-is-python3 \
      python3 python3-dev python3-pip python3-venv ripgrep rsync sudo tmux tzdata unzip vim-tiny xz-utils zip zsh zstd \
 && rm -f /etc/ssh/ssh_host_* \
 && ln -s /usr/bin/fdfind /usr/local/bin/fd

COPY etc /etc
COPY bin /.aibox/bin
COPY lib /.aibox/lib
RUN echo '. /etc/zsh/aibox.zshenv' >>/etc/zsh/zshenv \
 && echo '. /etc/zsh/aibox.zshrc' >>/etc/zsh/zshrc \
 && chmod 440 /etc/sudoers.d/aibox \
 && python3 -m compileall -q /.aibox/lib \
 && /.aibox/bin/aibox-apt baseline

LABEL aibox.role=image
ENTRYPOINT []
