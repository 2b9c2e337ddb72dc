#!/bin/sh
# Make system.tar, which turns the stock image into a sandbox's system as a pod starts, and apply it here.
# Packages are only unpacked: their own scripts would take each start many seconds.
set -eu
mkdir -p /debs/partial /system/.aibox
apt-mark showmanual >/system/.aibox/apt-baseline
apt-get update --error-on=any
apt-get install -y --download-only --no-install-recommends -o Dir::Cache::archives=/debs \
  git-lfs iproute2 jq less libnss-wrapper nano nftables openssh-server python-is-python3 python3-pip python3-venv \
  ripgrep rsync sudo tmux zsh
for package in /debs/*.deb; do dpkg-deb --extract "$package" /system; done

cd /system
rm -rf usr/lib/python3.*/lib2to3 usr/share/bug usr/share/doc usr/share/lintian usr/share/locale usr/share/man
printf '[global]\nbreak-system-packages = true\n' >etc/pip.conf
printf 'Defaults !fqdn, !use_pty\nALL ALL=(ALL:ALL) NOPASSWD:SETENV: ALL\n' >etc/sudoers.d/aibox
chmod 440 etc/sudoers.d/aibox
# git runs these two, which the packages' scripts would have linked.
mkdir -p usr/local/bin
ln -s /bin/nano usr/bin/editor
ln -s /usr/bin/less usr/local/bin/pager
echo 'fpath+=(/.aibox/python/system/zsh)' >>etc/zsh/zshenv
for file in zshenv zshrc; do
  echo "[[ ! -r /etc/zsh/aibox.$file ]] || . /etc/zsh/aibox.$file" >>etc/zsh/$file
done
tar --create . | tar --extract --directory / --skip-old-files --keep-directory-symlink

# The bulk stays in the toolbox, last on a search path or behind links to single files, which apt can replace.
mkdir -p /python/system/modules /python/system/zsh var/lib/apt/lists
find usr/share/zsh/functions -type f -exec mv -t /python/system/zsh {} +
rm -r usr/share/zsh/functions
# Their metadata stays, or pip would take them for its own, and try to delete them on an upgrade.
find usr/lib/python3/dist-packages/* -prune -type d ! -name '*-info' -exec mv -t /python/system/modules {} +
echo /.aibox/python/system/modules >usr/lib/python3/dist-packages/aibox.pth
for file in $(find bin sbin usr/bin usr/sbin usr/share/python-wheels -type f -size +100k ! -perm /4000 ! -name zsh); do
  mv "$file" /python/system/
  ln -s "/.aibox/python/system/${file##*/}" "$file"
done
for list in /var/lib/apt/lists/*_*; do
  cp -p "$list" /python/system/
  ln -s "/.aibox/python/system/${list##*/}" var/lib/apt/lists/
done
tar --create --file /python/system.tar .

# The firewall's container has the plain image, and takes nft from the toolbox.
mkdir -p /python/nft
# shellcheck disable=SC2046
cp -L /usr/sbin/nft $(ldd /usr/sbin/nft | awk '$2 == "=>" { print $3 }') /python/nft/
