# The base of every sandbox and helper. The user's packages and Dockerfile.extra go in a second image.
# A change here recreates every sandbox, so whatever builds can do without belongs in the toolbox.
ARG NODE_VERSION=24
FROM node:${NODE_VERSION}-bookworm

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      build-essential ca-certificates curl fd-find file fzf git iproute2 jq kitty-terminfo less \
      libnss-wrapper locales-all nano ncurses-term openssh-client openssh-server procps python-is-python3 \
      python3 python3-dev python3-pip python3-venv ripgrep rsync sudo tmux tzdata unzip vim-tiny xz-utils zip zsh zstd \
 && rm -f /etc/ssh/ssh_host_* \
 && ln -s /usr/bin/fdfind /usr/local/bin/fd

# Without root, pip then installs into the home, which is kept.
RUN printf '[global]\nbreak-system-packages = true\n' >/etc/pip.conf \
 && printf 'Defaults !fqdn, !use_pty\nALL ALL=(ALL:ALL) NOPASSWD:SETENV: ALL\n' >/etc/sudoers.d/aibox \
 && chmod 440 /etc/sudoers.d/aibox \
 && for file in zshenv zshrc; do \
      echo "[[ ! -r /etc/zsh/aibox.$file ]] || . /etc/zsh/aibox.$file" >>/etc/zsh/$file; \
    done \
 && mkdir /.aibox /etc/claude-code /etc/codex \
 && apt-mark showmanual >/.aibox/apt-baseline

LABEL aibox.role=image aibox.shell=/usr/bin/zsh
ENTRYPOINT []
